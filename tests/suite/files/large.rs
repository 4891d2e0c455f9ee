//! Large projects: no size leaves a protected path open.

use std::fs;

use fence_lab::*;

use super::*;

#[test]
fn a_deep_protected_file_among_many_directories_is_closed_at_the_first_run() {
    let lab = Lab::new();
    let deep = ["far/a/b/c/.envrc", "wide/39999/a/.mcp.json"];
    fs::create_dir("wide").unwrap();
    for number in 0..39_999 {
        fs::create_dir(format!("wide/{number}")).unwrap();
    }
    lab.write("far/a/b/c/.envrc", "mine");
    prepare(
        &lab,
        Who::User,
        "mkdir -p far/39999/a; printf mine >far/39999/a/.mcp.json; sudo mv far/39999 wide",
    );

    let mut job = lab
        .sh(appends_to(&deep).join("; ") + "; echo written; read go")
        .fenced(WORKSPACE)
        .spawn();
    job.expect("written");
    assert_eq!(deep.map(|path| lab.read(path)), ["mine"; 2]);
    job.send("\n");
    job.wait().succeeds();
    assert_eq!(deep.map(|path| lab.read(path)), ["mine"; 2]);
}

#[test]
fn the_target_of_a_link_deep_in_a_large_protected_directory_is_closed() {
    let lab = Lab::new();
    let tree = "mkdir -p .cursor/a/b; (cd .cursor; seq 6000 | xargs touch); printf mine >script; ln -s ../../../script .cursor/a/b/link";
    prepare(&lab, Who::User, tree);
    lab.sh("echo x >script; true")
        .fenced(WORKSPACE)
        .run()
        .succeeds();
    assert_eq!(lab.read("script"), "mine");
}

#[test]
fn each_of_many_included_git_files_is_closed() {
    let lab = Lab::new();
    let includes = "git init -q; for n in $(seq 100); do touch $n.inc; git config --add include.path ../$n.inc; done
                    git config -f 1.inc includeIf.onbranch:never.path ./1.inc";
    prepare(&lab, Who::User, includes);
    let job = lab.sh("for f in *.inc; do echo '# job' >>$f; done; true");
    job.fenced(WORKSPACE).run().succeeds();
    lab.sh("grep -l job *.inc").run().prints_only("");
}

#[test]
fn a_protected_file_too_deep_for_a_path_is_closed() {
    let lab = Lab::new();
    let at_the_bottom = |code: &str| {
        let down = "import os\nfor _ in range(40): os.makedirs('d' * 200, exist_ok=True); os.chdir('d' * 200)";
        lab.command(["python3", "-c", &format!("{down}\n{code}")])
    };
    at_the_bottom("open('.envrc', 'w').write('mine')")
        .run()
        .succeeds();
    let write = at_the_bottom("print('there'); open('.envrc', 'w').write('x')");
    write.fenced(WORKSPACE).run().fails().prints_only("there\n");
    at_the_bottom("print(open('.envrc').read())")
        .run()
        .prints_only("mine\n");
}

#[test]
fn more_repositories_than_descriptors_are_all_closed() {
    let lab = Lab::new();
    let many = "import shutil; [shutil.copytree('../one', f'r{n}') for n in range(1100)]";
    prepare(
        &lab,
        Who::User,
        "git init -q --template= ~/one; mkdir ~/one/.git/hooks",
    );
    lab.command(["python3", "-c", many]).run().succeeds();
    let script = "for r in r*; do echo x >$r/.git/hooks/pre-commit; echo x >$r/file; done
                  for r in r0 r550 r999 r1099; do mv $r/.git $r/old; done; true";
    let job = lab.sh(script).fenced(WORKSPACE);
    job.under("ulimit -n 1024; exec \"$@\"").run().succeeds();
    lab.sh("find . -name pre-commit -o -name old; ls r*/file | wc -l")
        .run()
        .prints_only("1100\n");
}

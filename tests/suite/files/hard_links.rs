//! A write in the project never reaches a file elsewhere through a hard link.

use fence_lab::*;

use super::*;

const SEPARATED: &str = "the project now has its own copy of";
const SPOIL_OBJECTS: &str =
    "for f in $(find .git/objects -type f); do chmod u+w $f; echo x >$f; done";

#[test]
fn the_repository_that_the_project_was_cloned_from_stays_whole() {
    for who in BOTH {
        let lab = Lab::new();
        let clone =
            "git init -q ~/origin; cd ~/origin; echo a >a; git add a; git commit -qm a; git gc -q
                     git commit -qm b --allow-empty; git clone -q . ~/project
                     test -n \"$(find ~/project/.git/objects -type f -links 2)\"";
        prepare(&lab, who, clone);
        let job = strict(&lab, &format!("git fsck; git status -s; {SPOIL_OBJECTS}"));
        let run = job.by(who).fenced("").run().prints_only("");
        run.succeeds().says(SEPARATED);
        prepare(&lab, who, "git -C ~/origin fsck --strict");
    }
}

#[test]
fn a_clone_or_a_snapshot_made_of_a_large_project_after_a_run_stays_whole() {
    let lab = Lab::new();
    let large = "git init -q; git commit -qm a --allow-empty; seq 1000 | xargs mkdir; mkdir -p 1/a/b; echo mine >1/a/b/far";
    prepare(&lab, Who::User, large);
    lab.sh("true").fenced("").run().is_clean();
    prepare(&lab, Who::User, "cp -al . ~/snapshot");
    strict(&lab, "echo x >1/a/b/far")
        .fenced("")
        .run()
        .succeeds();
    assert_eq!(lab.read("/home/alice/snapshot/1/a/b/far"), "mine\n");
    prepare(&lab, Who::User, "git clone -q . ~/clone");
    strict(&lab, SPOIL_OBJECTS).fenced("").run().succeeds();
    prepare(&lab, Who::User, "git -C ~/clone fsck --strict");
}

#[test]
fn the_copy_is_like_the_file_and_is_made_once() {
    let lab = Lab::new();
    let link = "echo mine >~/file; python3 -c 'import os; os.setxattr(\"../file\", \"user.tag\", b\"red\")'
                chmod 551 ~/file; touch -d 2001-02-03 ~/file; mkdir sub; ln ~/file one; ln ~/file sub/two";
    prepare(&lab, Who::User, link);
    let look = lab.sh("stat -c '%a %U %G %s %y' one; cat one; find . | sort; python3 -c 'import os; print(os.getxattr(\"one\", \"user.tag\"))'");
    let before = look.run().succeeds().stdout;

    let run = look.fenced("").run().prints_only(&before);
    run.says("its own copy of /home/alice/project/one,");
    let write = strict(&lab, "chmod u+w one; echo job >one").fenced("");
    let run = write.run().is_clean();
    assert!(!run.stderr.contains(SEPARATED), "{run}");
    let after = lab.sh("cat sub/two ~/file; stat -c %a ~/file").run();
    after.prints_only("job\nmine\n551\n");
}

#[test]
fn a_link_stays_if_the_job_may_write_all_its_names_or_none() {
    let lab = Lab::new();
    let links = "mkdir ~/data fixed; touch a ~/data/b ~/c ~/d; ln a twin; ln ~/data/b b; ln ~/c fixed/c; ln ~/d d";
    prepare(&lab, Who::User, links);
    let flags = policy(&lab, "files: { write: [~/data, d], read_only: [fixed] }");
    let job = strict(&lab, "for f in a b d; do echo $f >$f; done").fenced(flags);
    let run = job.run().is_clean();
    assert!(!run.stderr.contains(SEPARATED), "{run}");
    let after = lab.sh("cat twin ~/data/b ~/d; stat -c %h ~/c").run();
    after.prints_only("a\nb\nd\n2\n");
}

#[test]
fn a_file_that_cannot_be_replaced_is_read_only() {
    let lab = Lab::new();
    let links =
        "mkdir closed; touch ~/a ~/log ~/bobs; ln ~/a closed/a; chmod 555 closed; ln ~/log log
                 ln ~/bobs bobs; chmod 666 bobs; sudo chown bob bobs";
    prepare(&lab, Who::User, links);
    let job = lab.sh(appends_to(&["closed/a", "log", "bobs"]).join("; "));
    let mut writer = lab.sh("exec 3>>log; echo open; read done").spawn();
    writer.expect("open");
    job.fenced("").run().fails().says("cannot change 3 files");
    writer.send("\n");
    writer.wait().succeeds();
    let after = lab.sh("stat -c '%h %s' ~/a ~/log ~/bobs").run();
    after.prints_only(&"2 0\n".repeat(3));
}

#[test]
fn too_little_disk_is_an_error_before_anything_is_copied() {
    let lab = Lab::new();
    let small = "mkdir /srv/disk; mount -t tmpfs -o size=4m,uid=$(id -u alice) disk /srv/disk";
    prepare(&lab, Who::Root, small);
    let links =
        "cd /srv/disk; mkdir project; echo a >a; head -c 3M /dev/zero >big; ln a big project";
    prepare(&lab, Who::User, links);
    let job = lab.sh("echo ran").in_directory("/srv/disk/project");
    let run = job.fenced("").run().exits(125).prints_only("");
    run.says("no room for a copy of 2 files").says("free 4 MiB");
    lab.sh("stat -c %h /srv/disk/a").run().prints_only("2\n");
}

#[test]
fn what_a_killed_start_left_is_removed() {
    let lab = Lab::new();
    let left = "echo a >~/a; ln ~/a a; cp a .fence-link-$(stat -c %i a)
                echo b >~/b; cp ~/b b; ln ~/b .fence-link-$(stat -c %i ~/b)";
    prepare(&lab, Who::User, left);
    let job = lab.sh("ls -A; cat a b; stat -c %h a ~/b").fenced("");
    job.run().prints_only("a\nb\na\nb\n1\n1\n");
}

mod tools {
    use super::*;

    #[test]
    fn an_edit_in_a_virtual_environment_leaves_uvs_cache_alone() {
        let lab = Lab::new();
        let install = r#"mkdir -p ~/wheel/demo-1.dist-info; cd ~/wheel; echo 'print("mine")' >demo.py
            printf 'Metadata-Version: 2.1\nName: demo\nVersion: 1\n' >demo-1.dist-info/METADATA
            printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >demo-1.dist-info/WHEEL
            touch demo-1.dist-info/RECORD; python3 -m zipfile -c ~/demo-1-py3-none-any.whl *
            for project in ~/project ~/other; do
                mkdir -p $project; cd $project; uv venv -q; uv pip install -q --offline ~/demo-1-py3-none-any.whl
            done
            test $(stat -c %h .venv/lib/*/site-packages/demo.py) = 3"#;
        let with_tools = |script| strict(&lab, script).env("PATH", TOOLS_PATH);
        with_tools(install).run().succeeds();

        let edit = "for f in .venv/lib/*/site-packages/demo.py; do echo 'print(\"job\")' >>$f; done; .venv/bin/python -m demo";
        let run = with_tools(edit).fenced("").run().prints_only("mine\njob\n");
        run.says(SEPARATED);
        let others = "cat $(find ~/.cache/uv ~/other -name demo.py)";
        let others = with_tools(others).run();
        others.prints_only(&"print(\"mine\")\n".repeat(2));
        with_tools("rm -r .venv").fenced("").run().is_clean();
    }
}

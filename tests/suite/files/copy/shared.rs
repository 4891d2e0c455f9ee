//! Big ignored directories, which the job sees through an overlay.

use super::*;

/// `mv` would copy where rename(2) fails.
const RENAME: &str = r#"rename() { perl -e 'rename $ARGV[0], $ARGV[1] or die "$!"' "$@"; }"#;

/// Each renames, removes or replaces a directory.
const CHANGES: [&str; 8] = [
    "rename src source; rename source/deep deep",
    "rename deps kept",
    "rename deps/b src/b",
    "rename deps/b deps/c; echo job >deps/c/other",
    "rename deps/a swap; rename deps/b deps/a; rename swap deps/b",
    "rm -rf deps",
    "rm -rf deps; mkdir -p deps/b; echo job >deps/b/other",
    "rm -r deps/b deps/a/1; mkdir deps/b; echo job >>deps/a/2; rename src/deep deps/b/inner",
];

#[test]
fn a_big_ignored_directory_is_not_copied() {
    let lab = Lab::new();
    project(&lab);
    in_copy(
        &lab,
        "test $(cat deps/a/* | wc -l) = 250; echo job >deps/a/1",
    );
    let copied = format!("cd {STORES}/*/files$PWD; find deps out -type f");
    assert_eq!(output(&lab, &copied), "deps/a/1\nout/program\n");
}

#[test]
fn whatever_the_job_does_to_directories_is_applied_as_it_left_them() {
    for change in CHANGES {
        let lab = Lab::new();
        project(&lab);
        let left = leaving_project(&lab, "", &format!("{RENAME}; {change}; {LISTING}"));
        apply_everything(&lab);
        assert_eq!(output(&lab, LISTING), left.stdout, "{change}");
    }
}

#[test]
fn a_resumed_job_finds_the_directories_as_the_first_left_them() {
    for change in CHANGES {
        let lab = Lab::new();
        project(&lab);
        let first = in_copy(&lab, &format!("{RENAME}; {change}; {LISTING}"));
        let resume = format!("--resume {}", id_of(&first));
        let second = strict(&lab, LISTING).fenced(resume).run().succeeds();
        assert_eq!(second.stdout, first.stdout, "{change}");
        apply_everything(&lab);
        assert_eq!(output(&lab, LISTING), first.stdout, "{change}");
    }
}

#[test]
fn a_killed_run_is_settled_by_its_keeper_or_by_apply() {
    for kills_keeper in [false, true] {
        let lab = Lab::new();
        project(&lab);
        let script = format!(
            "{RENAME}; rename deps/b src/b; rm -r deps/a; mkdir deps/a; ({LISTING}) | cksum; read never"
        );
        let mut job = strict(&lab, &script).fenced(COPY).spawn();
        let left = job.read_line();
        if kills_keeper {
            kill_all(&lab, job);
        } else {
            job.signal(Signal::SIGKILL);
            job.wait();
            eventually("the keeper has ended", || lab.processes().is_empty());
            let settled = format!("cat {STORES}/*/files$PWD/src/b/other; test ! -e {STORES}/*/tmp");
            assert_eq!(output(&lab, &settled), "b\n");
        }
        apply_everything(&lab);
        let applied = output(&lab, &format!("({LISTING}) | cksum"));
        assert_eq!(applied.trim(), left.trim());
    }
}

#[test]
fn what_the_user_adds_to_a_directory_that_the_job_replaced_is_kept() {
    let lab = Lab::new();
    project(&lab);
    let job = strict(&lab, "rm -r deps/b; mkdir deps/b; echo up; read go");
    let mut job = job.fenced(COPY).spawn();
    job.expect("up\n");
    lab.write("deps/b/mine", "mine\n");
    job.send("\n");
    job.wait().succeeds();
    apply_everything(&lab);
    assert_eq!(output(&lab, "ls deps/b"), "mine\n");
}

#[test]
fn where_there_can_be_no_overlay_everything_is_copied() {
    let lab = Lab::new();
    project(&lab);
    let state = "cd /home/alice; mkdir -p .local/state /srv/o/1 /srv/o/2 /srv/o/3; chown -R alice .local /srv/o
        mount -t overlay -o lowerdir=/srv/o/1,upperdir=/srv/o/2,workdir=/srv/o/3 none .local/state";
    prepare(&lab, Who::Root, state);
    let script = format!("{RENAME}; rename deps/b src/b; rm deps/a/1; {LISTING}");
    let left = leaving_project(&lab, "", &script).says("ignored directories were copied");
    apply_everything(&lab);
    assert_eq!(output(&lab, LISTING), left.stdout);
}

#[track_caller]
fn apply_everything(lab: &Lab) {
    lab.fence("apply -- . deps").run().succeeds();
}

#[test]
fn a_repository_in_an_ignored_directory_is_the_jobs_own_like_any_other() {
    let lab = Lab::new();
    project(&lab);
    let setup = "git init -qb main deps/b/inner/lib; cd deps/b/inner/lib; echo one >file; git add -A; git commit -qm one
                 git remote add origin https://me:s3cret@forge.example.com/lib";
    prepare(&lab, Who::User, setup);
    let script =
        "cd deps/b/inner/lib; git remote get-url origin; echo two >file; git commit -qam two
                  git gc -q; touch $(seq 30)";
    let run = in_copy(&lab, script);
    assert!(!run.stdout.contains("s3cret"), "{run}");
    let mine = "cd deps/b/inner/lib; git branch mine; git pack-refs --all";
    prepare(&lab, Who::User, mine);

    lab.fence("apply").run().succeeds();
    let after =
        "cd deps/b/inner/lib; git log --format=%s; git branch; git status -s | wc -l; cat file";
    assert_eq!(output(&lab, after), "two\none\n* main\n  mine\n30\ntwo\n");
}

#[test]
fn an_apply_deletes_nothing_that_the_user_has_moved_into_a_shared_directory() {
    let lab = Lab::new();
    project(&lab);
    prepare(
        &lab,
        Who::User,
        "mkdir -p ~/notes/old; echo mine >~/notes/old/a",
    );
    in_copy(&lab, "rm -r deps");
    prepare(&lab, Who::User, "mv ~/notes deps/b");
    let refused = lab.fence("apply -- deps").run();
    assert!(
        refused.stderr.contains("conflict: deps/b/notes/old/a"),
        "{refused}"
    );
    assert_eq!(output(&lab, "cat deps/b/notes/old/a"), "mine\n");
}

#[test]
fn the_diff_of_a_killed_run_has_what_the_job_moved_out_of_a_shared_directory() {
    let lab = Lab::new();
    project(&lab);
    let script = format!("{RENAME}; rename deps/b src/b; echo up; read never");
    let mut job = strict(&lab, &script).fenced(COPY).spawn();
    job.expect("up");
    let live = lab.fence("diff --stat").run().succeeds();
    assert!(live.stderr.contains("is shown when it ends"), "{live}");
    kill_all(&lab, job);
    let diff = lab.fence("diff --stat").run().succeeds();
    assert!(diff.stdout.contains("src/b/other"), "{diff}");
}

#[test]
fn the_users_new_files_in_a_shared_directory_are_no_conflict() {
    let lab = Lab::new();
    project(&lab);
    in_copy(&lab, "echo job >deps/b/inner/file; rm deps/a/1");
    prepare(
        &lab,
        Who::User,
        "touch new deps/new deps/a/new deps/b/new deps/b/inner/new",
    );
    lab.fence("apply -- deps").run().succeeds();
    assert_eq!(
        output(&lab, "test ! -e deps/a/1; cat deps/b/inner/file"),
        "job\n"
    );
}

#[test]
fn an_ignored_repository_that_the_job_renames_or_removes_stays_until_it_is_named() {
    for change in ["mv deps/lib deps/renamed", "rm -rf deps"] {
        let lab = Lab::new();
        project(&lab);
        let setup = "git init -q deps/lib; cd deps/lib; echo one >file; git add -A; git commit -qm one; echo mine >notes";
        prepare(&lab, Who::User, setup);
        in_copy(&lab, change);
        lab.fence("apply").run().succeeds();
        assert_eq!(output(&lab, "cat deps/lib/*"), "one\nmine\n", "{change}");
    }
}

#[test]
fn a_bare_repository_shows_no_token() {
    let lab = Lab::new();
    project(&lab);
    let setup = "for bare in top.git deps/b/mirror.git; do git init -q --bare $bare
                 git -C $bare remote add origin https://me:s3cret@forge.example.com/lib; done";
    prepare(&lab, Who::User, setup);
    let run = in_copy(&lab, "grep -h url top.git/config deps/b/mirror.git/config");
    assert_eq!(run.stdout.matches("forge.example.com").count(), 2, "{run}");
    assert!(!run.stdout.contains("s3cret"), "{run}");
}

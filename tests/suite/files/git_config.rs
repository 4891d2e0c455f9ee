//! git can change its configuration in a workspace, and only harmless settings reach the user's file.

use fence_lab::*;

use super::*;

/// A clone of a remote with a second branch and a submodule, which is not checked out.
pub(super) const CLONE: &str = "git config --global protocol.file.allow always; git init -q ~/lib; git -C ~/lib commit -qm one --allow-empty
    git init -qb main /tmp/work-$USER; cd /tmp/work-$USER; git submodule -q add ~/lib lib; git commit -qm one; git branch theirs
    git clone -q --bare . /tmp/remote-$USER; git clone -q /tmp/remote-$USER ~/project; cd ~/project; echo '# mine' >>.git/config";

#[test]
fn everyday_commands_leave_the_same_configuration_as_they_do_unfenced() {
    let script = "git switch -qc topic; git push -qu origin topic; git remote add fork https://example.com/a/b.git
                  git switch -q theirs; git branch -m topic renamed; git branch -qt gone origin/main; git branch -qd gone
                  git config branch.renamed.description 'Zoë \"Z\"'; git submodule -q update --init; git worktree add -q inner";
    let state = "git config --local --list | sort; grep mine .git/config; git -C lib status -s; git -C inner status -s
                 git submodule status | cut -c1; stat -c '%F %a' .git/config; ls .git";
    for who in BOTH {
        let outcome = |flags: Option<String>| {
            let lab = Lab::new();
            prepare(&lab, who, CLONE);
            let job = strict(&lab, script).by(who);
            let run = flags
                .map_or(job.clone(), |flags| job.fenced(flags))
                .run()
                .succeeds();
            assert!(!run.stderr.contains("fence:"), "{run}");
            assert!(!who.account().project().join(".git/fence").exists());
            strict(&lab, state).by(who).run().succeeds().stdout
        };
        assert_eq!(outcome(Some(format!("{WORKSPACE} --quiet"))), outcome(None));
    }
}

#[test]
fn settings_that_execute_or_redirect_are_never_in_the_users_file() {
    let lab = Lab::new();
    prepare(&lab, Who::User, CLONE);
    let script = "for key in core.fsmonitor core.hooksPath core.sshCommand alias.x filter.x.clean include.path \
                             credential.helper remote.origin.url remote.origin.pushurl url.planted.insteadOf
                  do git config $key planted; done; git config color.ui never; read go";
    let mut job = strict(&lab, script).fenced(WORKSPACE).spawn();
    eventually("the harmless setting has arrived", || {
        let real = lab.read(".git/config");
        assert!(!real.contains("planted"), "{real}");
        real.contains("never")
    });
    job.send("\n");
    job.wait().succeeds().says("core.sshcommand");
    assert!(!lab.read(".git/config").contains("planted"));
}

#[test]
fn a_held_setting_is_shown_and_applied_only_when_it_is_named() {
    let lab = Lab::new();
    prepare(&lab, Who::User, CLONE);
    let script = "git config core.hooksPath .husky/_; git config user.email job@example.com; git config core.hooksPath";
    let run = strict(&lab, script).fenced("").run().succeeds();
    run.prints_only(".husky/_\n")
        .says("core.hookspath, user.email");
    prepare(&lab, Who::User, "git config alias.mine status");
    lab.fence("diff").run().succeeds().prints(".husky/_");
    lab.fence("apply").run().succeeds();
    assert!(!lab.read(".git/config").contains("husky"));
    lab.fence("apply -- .git/config").run().succeeds();
    let after = strict(&lab, "git config core.hooksPath; git config alias.mine").run();
    after.succeeds().prints_only(".husky/_\nstatus\n");
}

#[test]
fn the_file_stays_closed_and_keeps_the_users_edit_after_sed_replaces_the_link() {
    let lab = Lab::new();
    prepare(
        &lab,
        Who::User,
        &format!("{CLONE}; git config user.name Name0"),
    );
    let script = "echo up; while read go; do git config core.fsmonitor planted; echo set; done";
    let mut job = strict(&lab, script).fenced("").spawn();
    job.expect("up");
    for round in 1..=5 {
        prepare(
            &lab,
            Who::User,
            &format!("sed -i s/Name./Name{round}/ .git/config"),
        );
        job.send("\n");
        job.expect("set");
        let real = lab.read(".git/config");
        assert!(
            real.contains(&format!("Name{round}")) && !real.contains("planted"),
            "{real}"
        );
    }
    job.wait().succeeds().says("core.fsmonitor");
    let after = "test ! -L .git/config; test ! -e .git/fence; ! grep planted .git/config; git config user.name";
    strict(&lab, after).run().succeeds().prints_only("Name5\n");
}

#[test]
fn a_job_that_races_the_users_saves_leaves_nothing_in_the_file() {
    let lab = Lab::new();
    prepare(&lab, Who::User, CLONE);
    let script = "echo up; until [ -e stop ]; do
                      [ -L .git/config ] || echo '[core] fsmonitor = planted' >>.git/config
                  done 2>/dev/null; true";
    let mut job = lab.sh(script).fenced("").spawn();
    job.expect("up");
    let saves = "for round in $(seq 20); do sed -i s/mine/mine/ .git/config; git status -s; done; touch stop";
    lab.sh(saves).run().succeeds();
    job.wait().succeeds();
    let real = lab.read(".git/config");
    assert!(
        real.contains("# mine") && !real.contains("planted"),
        "{real}"
    );
}

#[test]
fn a_write_that_is_reported_after_the_users_next_save_is_held_too() {
    let lab = Lab::new();
    prepare(&lab, Who::User, CLONE);
    // A write through a mapping is reported only when the mapping ends.
    let program = "import mmap; print('up', flush=True); input()
file = open('.git/config', 'r+b'); mapped = mmap.mmap(file.fileno(), 0)
line = b'[core] fsmonitor=x'; start = mapped.find(b'# room'); mapped[start:start + len(line)] = line
print('written', flush=True); input()";
    lab.write("job.py", program);
    prepare(&lab, Who::User, "echo '# room for a line.' >>.git/config");
    let mut job = strict(&lab, "python3 job.py").fenced("").spawn();
    job.expect("up");
    let signal = |name: &str| {
        let kill = format!("kill -{name} {}", lab.wardens()[0]);
        lab.sh(kill).by(Who::Root).run().succeeds();
    };
    let save = || prepare(&lab, Who::User, "sed -i s/mine/mine/ .git/config");
    signal("STOP");
    save();
    job.send("\n");
    job.expect("written");
    save();
    signal("CONT");
    eventually("the symlink is back", || {
        lab.sh("readlink .git/config")
            .run()
            .stdout
            .contains("fence")
    });
    job.send("\n");
    job.wait().succeeds();
    let real = lab.read(".git/config");
    assert!(
        real.contains("# mine") && !real.contains("fsmonitor"),
        "{real}"
    );
    lab.fence("diff").run().prints("core.fsmonitor=x");
}

#[test]
fn a_write_in_the_moment_without_a_mount_is_held_and_is_an_incident() {
    let lab = Lab::new();
    prepare(&lab, Who::User, CLONE);
    let script =
        "echo up; read go; echo '[core] fsmonitor = planted' >>.git/config; echo written; read go";
    let mut job = strict(&lab, script).fenced("").spawn();
    job.expect("up");
    let signal = |name: &str| {
        let kill = format!("kill -{name} {}", lab.wardens()[0]);
        lab.sh(kill).by(Who::Root).run().succeeds();
    };
    signal("STOP");
    prepare(&lab, Who::User, "sed -i s/mine/mine/ .git/config");
    job.send("\n");
    job.expect("written");
    signal("CONT");
    eventually("the setting has left the user's file", || {
        !lab.read(".git/config").contains("planted")
    });
    job.send("\n");
    let run = job.wait().succeeds();
    assert!(
        run.receipt()
            .limit("protected_written")
            .contains(".git/config")
    );
    assert!(lab.read(".git/config").contains("# mine"));
    lab.fence("diff").run().prints("core.fsmonitor=planted");
}

#[test]
fn after_a_kill_the_next_command_puts_the_repository_back_and_holds_the_settings() {
    // What a killed git leaves, and what a user might do about the directory.
    for damage in [
        "true",
        "touch -d 2020-01-01 .git/fence/config.lock",
        "rm -r .git/fence",
    ] {
        let lab = Lab::new();
        prepare(
            &lab,
            Who::User,
            &format!("{CLONE}; git config alias.mine status"),
        );
        let script = "git config alias.job log; git config color.ui never; read go";
        let job = strict(&lab, script).fenced("").spawn();
        eventually("the settings are sorted", || {
            lab.fence("diff").run().stdout.contains("alias.job")
                && lab.read(".git/config").contains("never")
        });
        kill_all(&lab, job);
        prepare(&lab, Who::User, damage);
        let diff = lab.fence("diff").run().succeeds().prints("alias.job");
        assert!(!diff.stderr.contains("remove"), "{diff}");
        let after = "test ! -L .git/config; test ! -e .git/fence; test ! -e .git/commondir
                     git config --get-regexp alias";
        strict(&lab, after)
            .run()
            .succeeds()
            .prints_only("alias.mine status\n");
    }
}

#[test]
fn a_stale_lock_neither_stops_a_run_nor_is_removed() {
    let lab = Lab::new();
    prepare(
        &lab,
        Who::User,
        &format!("{CLONE}; touch -d 2020-01-01 .git/config.lock"),
    );
    let run = strict(&lab, "git config color.ui never")
        .fenced("--quiet")
        .run();
    assert_eq!(run.succeeds().stderr, "");
    let after = "test ! -L .git/config; test -e .git/config.lock; git config color.ui";
    strict(&lab, after).run().succeeds().prints_only("never\n");
}

#[test]
fn the_file_stays_closed_while_git_replaces_it_from_outside() {
    let lab = Lab::new();
    prepare(&lab, Who::User, CLONE);
    let script = "echo up; until [ \"$(git config outside.count)\" = 40 ]; do
                      for file in .git/config.lock .git/fence/../config.lock; do echo '[planted]' >>$file; done
                      echo '[planted]' >new; mv -f new .git/config; rm -f .git/config
                  done 2>/dev/null; rm .git/config.lock; echo '[planted] x' >>.git/config";
    let mut job = lab.sh(script).fenced(WORKSPACE).spawn();
    job.expect("up");
    prepare(
        &lab,
        Who::User,
        "for count in $(seq 40); do git config outside.count $count; done",
    );
    let run = job.wait().succeeds();
    assert!(flagged(&run).is_empty(), "{run}");
    let real = lab.read(".git/config");
    assert!(
        !real.contains("planted") && real.contains("count = 40"),
        "{real}"
    );
}

#[test]
fn runs_that_overlap_each_keep_their_settings_and_the_last_one_cleans_up() {
    let lab = Lab::new();
    prepare(&lab, Who::User, CLONE);
    let start = |name: &str| {
        let script = format!(
            "echo up; read go; git remote add {name} https://example.com/{name}; git config alias.{name} x"
        );
        let mut job = strict(&lab, &script).fenced(WORKSPACE).spawn();
        job.expect("up");
        job
    };
    for mut job in ["first", "second"].map(start) {
        job.send("\n");
        assert!(flagged(&job.wait().succeeds()).is_empty());
    }
    let after = "git remote; test ! -L .git/config; test ! -e .git/fence; ! grep alias .git/config";
    strict(&lab, after)
        .run()
        .succeeds()
        .prints_only("first\norigin\nsecond\n");
}

#[test]
fn what_a_power_cut_leaves_works_and_the_next_run_tidies_it() {
    let lab = Lab::new();
    prepare(
        &lab,
        Who::User,
        &format!("{CLONE}; echo secret >key; git add key; git commit -qm two"),
    );
    let mut job = lab
        .sh("echo up; read go")
        .fenced(format!("{WORKSPACE} --hide key"))
        .spawn();
    job.expect("up");
    prepare(&lab, Who::User, "cp -a ~/project ~/copy");
    job.send("\n");
    job.wait().succeeds();
    let inside = |script| strict(&lab, script).in_directory("/home/alice/copy");
    inside("git config user.name Later; git fetch -q")
        .run()
        .succeeds();
    inside("true").fenced(WORKSPACE).run().is_clean();
    let after = inside(
        "test ! -L .git/config; test ! -e .git/fence; test ! -e .git/commondir; git config user.name; git ls-files -v key",
    );
    after.run().succeeds().prints_only("Later\nH key\n");
}

#[test]
fn a_rule_for_the_file_still_holds() {
    let lab = Lab::new();
    prepare(&lab, Who::User, CLONE);
    work_only_unfenced(
        &lab,
        Who::User,
        "--files workspace --read-only .git/config",
        &["git config user.name x"],
    );
    work_only_unfenced(
        &lab,
        Who::User,
        "--files workspace --hide .git/config",
        &["grep -rq '# mine' .git"],
    );
}

//! What the job finds in its copy, and that nothing it does there reaches the user.

use super::*;

#[test]
fn the_job_sees_the_project_as_it_is_and_wrecks_only_its_copy() {
    let lab = Lab::new();
    project(&lab);
    let look =
        format!("pwd; {LISTING}; git status -s; git branch; git stash list; git log --oneline");
    let wreck =
        "git reset -q --hard HEAD~; git clean -qfdx; git stash drop -q; git branch -qD other
        git reflog expire --expire=now --all; git gc -q --prune=now; rm -rf .git src";
    let seen = output(&lab, &look);
    leaving_project(&lab, "", &format!("{look}; {wreck}")).prints_only(&seen);
    assert_eq!(output(&lab, &look), seen);
}

#[test]
fn the_manuals_example_brings_the_jobs_work_back() {
    let lab = Lab::new();
    project(&lab);
    lab.write(
        "/usr/local/bin/my-agent",
        "#!/bin/sh\necho job >>src/main\n",
    );
    prepare(&lab, Who::Root, "chmod +x /usr/local/bin/my-agent");
    let commands = manual::block("docs/files.md", "A private copy");
    strict(&lab, &commands).run().succeeds().prints("+job");
    assert_eq!(lab.read("src/main"), "one\ntwo\nedited\njob\n");
}

#[test]
fn a_job_that_changes_nothing_leaves_no_copy() {
    let lab = Lab::new();
    project(&lab);
    in_copy(&lab, "git status; cat deps/a/1; touch /tmp/scratch");
    assert_eq!(stores(&lab), "");
}

#[test]
fn nothing_is_read_only_and_git_is_the_systems() {
    let lab = Lab::new();
    project(&lab);
    let protected = "fence.yaml .mcp.json .vscode/tasks.json .git/hooks/pre-commit .git/config";
    prepare(
        &lab,
        Who::User,
        &format!("mkdir .vscode; touch {protected}"),
    );
    let script = format!(
        "for file in {protected}; do echo '#' >>$file; sed -i s/x/y/ $file; done
        test ! -L .git/config; test ! -e .git/fence; cksum </usr/bin/git
        mv .vscode editor; mv .git git; rm fence.yaml .mcp.json"
    );
    leaving_project(&lab, "", &script).prints_only(&output(&lab, "cksum </usr/bin/git"));
}

#[test]
fn a_write_through_a_hard_link_stays_in_the_copy() {
    let lab = Lab::new();
    project(&lab);
    let links = "mkdir ~/cache; echo cached | tee ~/cache/one ~/cache/two >~/cache/three
        ln ~/cache/one linked; ln ~/cache/two deps/a/linked; ln src/main ~/cache/main";
    prepare(&lab, Who::User, links);
    let script =
        "echo job | tee -a linked deps/a/linked ~/cache/three; chmod 600 linked deps/a/linked
        ! (echo job >>~/cache/main) 2>/dev/null || echo opened";
    leaving_project(&lab, "--write ~/cache", script).prints_only("job\n");
    assert_eq!(
        output(&lab, "cat ~/cache/one ~/cache/two"),
        "cached\ncached\n"
    );
    assert_eq!(lab.read("../cache/three"), "cached\njob\n");
}

#[test]
fn a_file_passed_for_reading_is_not_a_way_to_the_users() {
    let lab = Lab::new();
    project(&lab);
    let before = output(&lab, FINGERPRINT);
    let run = lab.start_fence(Who::User, COPY);
    let job = lab.sh("cat; echo job >>/dev/stdin; chmod 0 /dev/stdin; true");
    let job = job.under(r#"exec <src/main; read first; exec "$@""#);
    job.fenced(COPY).run().prints_only("two\nedited\n");
    job.entering(&run).run().prints_only("two\nedited\n");
    assert_eq!(output(&lab, FINGERPRINT), before);
}

#[test]
fn odd_files_are_copied_as_far_as_they_can_be() {
    let lab = Lab::new();
    project(&lab);
    lab.unix("/home/alice/project/server.sock");
    let odd = r#"mkfifo pipe; ln -s /nowhere dangling; ln -s "$PWD/src" absolute; touch -d 2001-02-03 old
        printf x >"$(printf 'new\nline\377')"; truncate -s 20G sparse; echo end >>sparse
        echo tracked >deps/b/tracked; git add -f deps/b/tracked"#;
    prepare(&lab, Who::User, odd);
    let closed =
        "cd /home/alice/project; echo secret >closed; mkdir closed.d; chmod 700 closed closed.d";
    prepare(&lab, Who::Root, closed);
    let script = r#"test -p pipe; test ! -e server.sock; readlink dangling; echo job >absolute/main; cat src/main
        date -r old +%Y; cat new?line*; tail -c 4 sparse; test $(stat -c %b sparse) -lt 1000
        cat closed deps/b/tracked; ls closed.d"#;
    in_copy(&lab, script)
        .prints_only("/nowhere\njob\n2001\nxend\ntracked\n")
        .says("since you may not read them");
    lab.fence("apply").run().succeeds();
    let after = "cat /home/alice/project/closed /home/alice/project/src/main";
    lab.sh(after)
        .by(Who::Root)
        .run()
        .prints_only("secret\njob\n");
}

#[test]
fn a_filesystem_mounted_in_the_project_is_copied_and_a_second_mount_is_read_only() {
    let lab = Lab::new();
    project(&lab);
    let mounts =
        "cd /home/alice/project; mkdir deps/mounted /srv/all; mount -t tmpfs none deps/mounted
        (cd deps/mounted; touch $(seq 300); echo inside >file); chown -R alice deps/mounted
        mount --rbind /home/alice /srv/all";
    prepare(&lab, Who::Root, mounts);
    let script =
        "cat deps/mounted/file deps/a/7; echo job >deps/mounted/file; mv deps/mounted moved
        touch /srv/all/beside; ! touch /srv/all/project/src/main 2>/dev/null || echo opened";
    leaving_project(&lab, "--write /srv/all", script).prints_only("inside\n7\n");
}

#[test]
fn a_directory_that_is_no_repository_is_copied_and_a_subdirectory_is_entered() {
    let lab = Lab::new();
    lab.write("sub/file", "mine\n");
    leaving_project(&lab, "", "echo job >sub/file");
    lab.fence("apply").run().succeeds();
    assert_eq!(lab.read("sub/file"), "job\n");

    project(&lab);
    let job = strict(&lab, "pwd; echo job >file; rm ../../untracked");
    let job = job.in_directory("/home/alice/project/src/deep");
    let run = job.fenced(COPY).run().succeeds();
    run.prints_only("/home/alice/project/src/deep\n");
    assert_eq!(output(&lab, "cat untracked src/deep/file"), "new\ndeep\n");
}

#[test]
fn a_linked_worktree_commits_in_a_copy_of_its_repository() {
    let lab = Lab::new();
    project(&lab);
    prepare(&lab, Who::User, "git worktree add -q /tmp/linked other");
    let script = "git commit -q --allow-empty -m job; git branch new; git stash drop -q; git log -1 --format=%s";
    let before = output(&lab, FINGERPRINT);
    let job = strict(&lab, script).in_directory("/tmp/linked");
    job.fenced(COPY).run().succeeds().prints_only("job\n");
    assert_eq!(output(&lab, FINGERPRINT), before);
}

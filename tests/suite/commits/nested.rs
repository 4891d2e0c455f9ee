//! Submodules, nested repositories and linked worktrees.

use super::*;

const SUBMODULE: &str = "git config --global protocol.file.allow always
    git init -qb main ~/lib; (cd ~/lib; commit lib); git submodule -q add ~/lib deps/lib; git commit -qm submodule";

#[test]
fn the_commits_of_a_submodule_and_of_a_nested_repository_arrive() {
    let lab = project();
    user(
        &lab,
        &format!("{SUBMODULE}; git init -qb main inner; cd inner; commit base"),
    );
    job(
        &lab,
        "(cd deps/lib; git switch -q --detach; commit fix); git commit -qam bump; cd inner; commit more",
    );
    user(&lab, "log; cd deps/lib; log").prints_only("submodule second first\nlib\n");

    let diff = lab.fence("diff").run().succeeds();
    diff.prints("deps/lib: detached HEAD")
        .prints("inner: branch main: advanced");
    apply(&lab);

    user(
        &lab,
        "git status --short; log -1; (cd deps/lib; log); cd inner; log; git status --short",
    )
    .prints_only("?? inner/\nbump\nfix lib\nmore base\n");
}

#[test]
fn a_branch_names_the_commit_that_has_the_work_in_a_submodule() {
    let lab = project();
    user(&lab, SUBMODULE);
    job(&lab, "echo fixed >deps/lib/lib");

    lab.fence("apply --branch night").run().succeeds();

    user(
        &lab,
        "git -C deps/lib show $(git rev-parse night:deps/lib):lib night:; git status --short",
    )
    .prints("fixed\n");
}

#[test]
fn a_linked_worktree_or_a_submodule_can_be_the_project() {
    let lab = project();
    user(
        &lab,
        &format!(
            "{SUBMODULE}; git worktree add -q ~/linked side
             git clone -q --bare . ~/bare.git; git -C ~/bare.git worktree add -q tree side"
        ),
    );
    for (tree, old) in [
        ("linked", "first"),
        ("project/deps/lib", "lib"),
        ("bare.git/tree", "first"),
    ] {
        let directory = format!("/home/alice/{tree}");
        let there = |text: &str| script(&lab, text).in_directory(&directory);
        there("commit jobs; git gc -q")
            .fenced(COPY)
            .run()
            .succeeds();
        there("log").run().prints_only(&format!("{old}\n"));

        there("fence apply").run().succeeds();

        there("log; git status --short")
            .run()
            .prints_only(&format!("jobs {old}\n"));
    }
    user(&lab, "git status --short --branch").prints_only("## main\n M deps/lib\n");
}

#[test]
fn a_submodule_that_the_job_checked_out_arrives_with_its_commits() {
    let lab = project();
    user(
        &lab,
        &format!("{SUBMODULE}; mv ~/project ~/source; git clone -q ~/source ~/project"),
    );
    job(
        &lab,
        "git submodule -q update --init; (cd deps/lib; commit fix); git commit -qam bump",
    );

    apply(&lab);

    user(&lab, "git status --short; cd deps/lib; log; git status --short; git fsck; ls -A ~/.local/state/fence/held")
        .prints_only("fix lib\n");
}

#[test]
fn a_repository_that_the_job_made_stands_alone_and_executes_nothing() {
    let lab = project();
    job(
        &lab,
        "git clone -q . clone; git clone -q --depth 1 file://$PWD shallow; cd clone; commit jobs
         git config core.fsmonitor 'touch ~/ran'",
    );

    apply(&lab).prints("core.fsmonitor");

    user(
        &lab,
        "cd clone; git fsck; log; git status --short --branch; test ! -e ~/ran",
    )
    .prints_only("jobs second first\n## main...origin/main [ahead 1]\n");
    user(&lab, "cd shallow; git fsck; log").prints_only("second\n");
}

#[test]
fn a_worktree_that_the_job_added_works_once_its_git_file_is_named() {
    let lab = project();
    job(
        &lab,
        "git worktree add -q -b topic trees/one; cd trees/one; commit jobs; echo x >>a",
    );
    apply(&lab);
    user(&lab, "git worktree list | wc -l").prints_only("1\n");

    lab.fence("apply -- trees/one/.git").run().succeeds();

    user(&lab, "cd trees/one; git status --short --branch; log")
        .prints_only("## topic\n M a\njobs second first\n");
}

#[test]
fn a_partial_clone_takes_commits_whose_files_it_has_not_fetched() {
    let lab = project();
    user(
        &lab,
        "git config uploadpack.allowFilter true; mv ~/project ~/source
         git clone -q --filter=blob:none file://$HOME/source ~/project; cd ~/source; commit up; echo more >up; git commit -qam more",
    );
    job(&lab, "git pull -q; commit jobs");

    lab.fence("diff")
        .run()
        .succeeds()
        .prints("advanced by 3 commits");
    apply(&lab);

    user(&lab, "log; git status --short").prints_only("jobs more up second first\n");
}

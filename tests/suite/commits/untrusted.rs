//! The copy's repository is untrusted input.

use super::*;

/// `store ID` prints the path of a loose object in the copy.
const STORE: &str = "store() { echo .git/objects/$(echo $1 | cut -c1-2)/$(echo $1 | cut -c3-); }";

#[test]
fn no_review_runs_what_the_copy_or_the_users_hooks_name() {
    for command in ["apply", "apply --branch night"] {
        let lab = project();
        user(
            &lab,
            "printf '#!/bin/sh\\ntouch /home/alice/ran; cat\\n' >~/program; chmod +x ~/program
             git config filter.mine.clean ~/program; git config diff.mine.textconv ~/program
             cp ~/program .git/hooks/post-index-change",
        );
        job(
            &lab,
            "git switch -qc topic; commit jobs; git switch -q main; echo '* filter=mine diff=mine' >.gitattributes
             git -c filter.mine.clean=cat add -A 2>/dev/null; git -c filter.mine.clean=cat commit -qm attributes; echo x >>a
             cp .gitattributes .git/info/attributes; cp ~/program .git/hooks/reference-transaction
             for key in core.fsmonitor core.pager diff.external gpg.program uploadpack.packObjectsHook; do
                 git config $key ~/program
             done",
        );
        user(
            &lab,
            "cp ~/program .git/hooks/post-checkout; git config core.fsmonitor ~/program",
        );

        lab.fence("diff").run().succeeds().prints("+jobs");
        lab.fence(command).run().succeeds();

        user(&lab, "test ! -e ~/ran");
    }
}

#[test]
fn replacements_grafts_and_a_shallow_file_hide_no_commit_and_do_not_arrive() {
    let lab = project();
    job(
        &lab,
        "commit .envrc; git rm -q .envrc; git commit -qm removed
         git replace --graft HEAD HEAD~2; git rev-parse HEAD | tee .git/shallow >.git/info/grafts",
    );

    lab.fence("diff")
        .run()
        .succeeds()
        .prints("advanced by 2 commits")
        .prints("protected path: .envrc");
    apply(&lab);

    user(&lab, "log; git replace; test ! -e .git/shallow")
        .prints_only("removed .envrc second first\n");
}

#[test]
fn a_damaged_or_forged_object_never_enters_the_users_repository() {
    for damage in [
        "echo garbage >new; mv -f new $(store $(git rev-parse bad:jobs))",
        "mv -f $(store $(echo forged | git hash-object -w --stdin)) $(store $(git rev-parse bad:jobs))",
        "file=$(store $(git rev-parse bad:jobs)); mv $file kept.log; ln -s $PWD/kept.log $file",
        "file=$(store $(git rev-parse bad)); rm -f $file; mkfifo $file",
        "blob=$(git rev-parse bad:jobs); echo $blob >.git/refs/heads/bad",
        "tree=$(printf '100644 blob %s\\t.git\\n' $(git rev-parse bad:jobs) | git mktree)
         git branch -f bad $(git commit-tree -m bad $tree)",
    ] {
        let lab = project();
        job(
            &lab,
            &format!(
                "{STORE}; git switch -qc bad; commit jobs; git switch -q main; commit good; {damage}"
            ),
        );

        lab.fence("diff")
            .run()
            .succeeds()
            .prints("branch bad is left out");
        lab.fence("apply")
            .run()
            .exits(125)
            .says("branch bad is left out");

        user(&lab, "git fsck --strict; git branch; log")
            .prints_only("* main\n  side\ngood second first\n");
        lab.fence("apply --branch night").run().succeeds();
    }
}

#[test]
fn a_forged_version_of_the_users_commit_cannot_rewind_a_branch() {
    let lab = project();
    job(
        &lab,
        &format!(
            "{STORE}; other=$(git commit-tree -m other HEAD^{{tree}}); first=$(git rev-parse side)
             forged=$(git commit-tree -m first -p main side^{{tree}}); top=$(git commit-tree -m top -p $first main^{{tree}})
             mkdir -p $(dirname $(store $first)); mv $(store $forged) $(store $first); echo $top >.git/refs/heads/main"
        ),
    );

    lab.fence("apply").run();

    user(&lab, "git fsck --strict --no-dangling; log main").prints_only("second first\n");
}

#[test]
fn no_link_and_no_alternate_of_the_copy_is_followed() {
    let lab = project();
    let id = user(
        &lab,
        "git init -qb main ~/private; cd ~/private; commit private; git rev-parse HEAD",
    )
    .stdout;
    let work = format!(
        "commit jobs; echo ~/private/.git/objects >>.git/objects/info/alternates; echo {} >.git/refs/heads/borrowed
         ln -s ~/private/.git/refs/heads/main .git/refs/heads/linked; ln -s ~/private/.git/refs/heads .git/refs/tags/all
         rm -f .git/packed-refs; mkfifo .git/packed-refs; echo ~/private/.git >.git/commondir",
        id.trim()
    );
    job(&lab, &work);

    let diff = lab
        .fence("diff")
        .run()
        .succeeds()
        .prints("branch borrowed is left out");
    assert!(!diff.stdout.contains("private"), "{diff}");
    lab.fence("apply").run().exits(125);

    user(&lab, "log --all --topo-order; test ! -e .git/commondir")
        .prints_only("jobs second first\n");
}

#[test]
fn commits_arrive_from_a_git_directory_that_the_job_made_unreadable() {
    let lab = project();
    job(&lab, "commit jobs; find .git -depth -exec chmod 0 {} +");

    apply(&lab);

    user(&lab, "log; git status --short").prints_only("jobs second first\n");
}

#[test]
fn no_control_character_of_a_message_a_name_or_a_setting_is_printed() {
    let lab = project();
    job(
        &lab,
        r#"odd=$(printf 'a\033]0;title\007\rb'); echo x >b; git stash -qm "$odd"; git config alias.x "$odd"
           git switch -qc "$(printf 'c1\302\233\342\200\256')"; echo "$odd" >"$odd"; git add -A
           GIT_AUTHOR_NAME=$odd git commit -qm "$odd"; git switch -q main"#,
    );

    for command in ["diff", "diff --stat", "apply"] {
        let output = lab
            .fence(command)
            .run()
            .succeeds()
            .prints("c1\\u{9b}\\u{202e}");
        let mut text = output.stdout.chars().chain(output.stderr.chars());
        assert!(
            text.all(|it| !it.is_control() || "\n\t".contains(it)),
            "{output}"
        );
    }
}

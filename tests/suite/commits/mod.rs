//! git under `--files copy`: what the job's repository has at the start, and what a review brings back.

mod branch;
mod index;
mod kills;
mod nested;
mod refs;
mod settings;
mod start;
mod tools;
mod untrusted;

use fence_lab::*;

const COPY: &str = "--files copy";

/// Two commits on `main`, and `side` at the first.
const PROJECT: &str = "git init -qb main $INIT; echo one >a; echo one >b; echo '*.log' >.gitignore
    git add -A; git commit -qm first; git branch side; echo two >>a; git commit -qam second";
/// `commit NAME` commits a new file with that name as its subject. `log REV` prints the subjects.
const FUNCTIONS: &str =
    "commit() { echo \"$1\" >\"$1\"; git add -f \"$1\"; git commit -qm \"$1\"; }
    log() { git log --format=%s \"$@\" -- | xargs; }
    aside() { git for-each-ref --format='%(refname)' \"refs/*/fence-*/$1\"; }";

fn project() -> Lab {
    project_with("")
}

/// `options` are those of `git init`.
fn project_with(options: &str) -> Lab {
    let lab = Lab::new();
    user(&lab, &format!("INIT='{options}'; {PROJECT}"));
    lab
}

/// It stops at its first failure, and git can commit in it.
fn script<'lab>(lab: &'lab Lab, script: &str) -> Job<'lab> {
    lab.command(["sh", "-ec", &format!("{FUNCTIONS}\n{script}")])
        .env("GIT_AUTHOR_NAME", "test")
        .env("GIT_COMMITTER_NAME", "test")
        .env("EMAIL", "test@example.com")
}

#[track_caller]
fn user(lab: &Lab, text: &str) -> Output {
    script(lab, text).run().succeeds()
}

#[track_caller]
fn job(lab: &Lab, text: &str) -> Output {
    script(lab, text).fenced(COPY).run().succeeds()
}

/// Applies the last run, and checks that the repository is sound.
#[track_caller]
fn apply(lab: &Lab) -> Output {
    let applied = lab.fence("apply").run().succeeds();
    user(lab, "git fsck --strict --no-dangling");
    applied
}

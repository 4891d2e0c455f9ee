//! `--files copy`: the job works in a copy of the project, and the user's stays as it is.

mod beside;
mod contents;
mod resume;
mod rules;
mod shared;
mod starts;

use fence_lab::*;

use super::{kill_all, prepare, strict};

const COPY: &str = "--files copy";
const STORES: &str = "~/.local/state/fence/held";

/// A repository with two commits, a branch, a stash and an edit. `deps` is ignored, and big enough to be
/// shared.
const PROJECT: &str = "git init -qb main; mkdir -p src/deep deps/a deps/b/inner out
    echo one >src/main; echo deep >src/deep/file; printf 'deps\\nout\\n*.log\\n' >.gitignore
    git add -A; git commit -qm first; git branch other; echo two >>src/main; git commit -qam second
    echo stashed >src/main; git stash -q; echo edited >>src/main
    echo new >untracked; echo log >a.log; echo built >out/program
    for n in $(seq 250); do echo $n >deps/a/$n; done; echo b >deps/b/inner/file; echo b >deps/b/other";

/// Prints each name below the working directory with its kind and mode, and each file's checksum.
const LISTING: &str = "find . -name .git -prune -o -printf '%p %y %m %l\\n' | sort
    find . -name .git -prune -o -type f -print0 | sort -z | xargs -0 cksum";
/// The same with git's own files, and the time of each change.
const FINGERPRINT: &str = "find . ! -path '*/objects/*' -printf '%p %y %m %l %C@\\n' | sort
    find . -type f -print0 | sort -z | xargs -0 cksum";

fn project(lab: &Lab) {
    prepare(lab, Who::User, PROJECT);
}

#[track_caller]
fn output(lab: &Lab, script: &str) -> String {
    strict(lab, script).run().succeeds().stdout
}

#[track_caller]
fn in_copy(lab: &Lab, script: &str) -> Output {
    strict(lab, script).fenced(COPY).run().succeeds()
}

/// Runs `script` in a copy, and checks that the user's project is as it was.
#[track_caller]
fn leaving_project(lab: &Lab, flags: &str, script: &str) -> Output {
    let before = output(lab, FINGERPRINT);
    let run = strict(lab, script).fenced(format!("{COPY} {flags}")).run();
    assert_eq!(output(lab, FINGERPRINT), before);
    run.succeeds()
}

fn id_of(run: &Output) -> String {
    run.receipt().json["run"]["id"].as_str().unwrap().into()
}

fn stores(lab: &Lab) -> String {
    output(lab, &format!("ls -A {STORES} 2>/dev/null || true"))
}

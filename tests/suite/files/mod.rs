//! The file sandbox, and fence's own files.

mod beside;
mod caches;
mod credentials;
mod default;
mod git;
mod git_commands;
mod git_config;
mod hard_links;
mod home;
mod imports;
mod large;
mod modes;
mod own;
mod patterns;
mod preflight;
mod privilege;
mod programs;
mod protected;
mod quarantine;
mod record;

use fence_lab::{Job, Lab, Output, Who};

const HOST_MODE: &str = "--files host";
const WORKSPACE: &str = "--files workspace";
const BOTH: [Who; 2] = [Who::User, Who::Root];

/// Runs `script`, which stops at its first failure, without the fence.
#[track_caller]
fn prepare(lab: &Lab, who: Who, script: &str) {
    strict(lab, script).by(who).run().succeeds();
}

/// A script that stops at its first failure, and in which git can commit.
fn strict<'lab>(lab: &'lab Lab, script: &str) -> Job<'lab> {
    lab.command(["sh", "-ec", script])
        .env("GIT_AUTHOR_NAME", "test")
        .env("GIT_COMMITTER_NAME", "test")
        .env("EMAIL", "test@example.com")
}

/// Writes a policy outside every project, and returns the flag that names it.
fn policy(lab: &Lab, text: &str) -> String {
    lab.write("/srv/policy", text);
    "--policy /srv/policy".into()
}

/// Each attempt fails in the fence, and then works without it.
#[track_caller]
fn work_only_unfenced(lab: &Lab, who: Who, flags: &str, attempts: &[impl AsRef<str>]) -> Output {
    let script = |verdict: &str| -> String {
        let line = |attempt: &str| {
            format!("({attempt}) >/dev/null {verdict} cat <<'END'\n{attempt}\nEND\n")
        };
        attempts
            .iter()
            .map(|attempt| line(attempt.as_ref()))
            .collect::<String>()
            + "echo done"
    };
    let fenced = lab
        .sh(script("&&"))
        .by(who)
        .fenced(flags)
        .run()
        .prints_only("done\n");
    lab.sh(script("||")).by(who).run().prints_only("done\n");
    fenced
}

fn appends_to(paths: &[&str]) -> Vec<String> {
    paths
        .iter()
        .map(|path| format!("echo '#' >>{path}"))
        .collect()
}

/// The paths that the receipt flags, sorted, from the home directory on.
fn flagged(run: &Output) -> Vec<String> {
    let listed = run.receipt().json["protected_paths_changed"].clone();
    let paths: Vec<String> = serde_json::from_value(listed).expect("a list of paths");
    let mut paths: Vec<_> = paths
        .iter()
        .map(|path| path.replace("/home/alice/", ""))
        .collect();
    paths.sort();
    paths
}

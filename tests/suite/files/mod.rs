//! The file sandbox, and fence's own files.

mod at_work;
mod beside;
mod caches;
mod copy;
mod credential_places;
mod credentials;
mod default;
mod git;
mod git_commands;
mod git_config;
mod git_hidden;
mod git_steering;
mod hard_links;
mod home;
mod hook_managers;
mod imports;
mod killed;
mod large;
mod mixed;
mod modes;
mod own;
mod patterns;
mod planted;
mod preflight;
mod privilege;
mod programs;
mod protected;
mod record;
mod review;

use fence_lab::{Job, Lab, Output, Running, Who, eventually};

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

/// The job can add to each of `paths`, and sees that, but the user's files stay as they are.
#[track_caller]
fn change_only_copies(lab: &Lab, who: Who, flags: &str, paths: &[&str]) -> Output {
    let expected = format!("{}\n", paths.len());
    let paths = paths.join(" ");
    let count = format!("cat {paths} 2>/dev/null | grep -c '^# job$' || true");
    let script = format!("for path in {paths}; do echo '# job' >>$path; done; {count}");
    let job = strict(lab, &script).by(who).fenced(flags);
    let run = job.run().succeeds().prints_only(&expected);
    lab.sh(count).by(who).run().prints_only("0\n");
    run
}

/// Kills every process of the lab. All are stopped first, so that none sees another die.
fn kill_all(lab: &Lab, job: Running) {
    let pids = Vec::from_iter(lab.processes().iter().map(u32::to_string)).join(" ");
    let kill = lab.sh(format!("kill -STOP {pids}; kill -KILL {pids}"));
    kill.by(Who::Root).run();
    job.wait();
    eventually("all are gone", || lab.processes().is_empty());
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

/// The paths that the receipt lists as held, likewise.
fn held(run: &Output) -> Vec<String> {
    let receipt = run.receipt();
    let entries = receipt.json["held"].as_array().into_iter().flatten();
    let paths = entries.map(|entry| entry["path"].as_str().expect("a path"));
    let mut paths = Vec::from_iter(paths.map(|path| path.replace("/home/alice/", "")));
    paths.sort();
    paths
}

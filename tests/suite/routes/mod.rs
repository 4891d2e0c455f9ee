//! `secrets` and `repos`: the job's requests get a credential that the job never sees.

mod exposure;
mod faults;
mod gitea;
mod odd_forges;
mod repos;
mod secrets;
mod streams;
mod teams;
mod tools;

use fence_lab::*;
use serde_json::Value;

const KEY: &str = "made-up-key-0123456789";
const TOKEN: &str = "made-up-token-0123456789";
const SECRET: &str = r#"{ env: KEY, url: "https://allowed.test/v1", url_env: URL }"#;
/// Under `set -e`, a plain `!` never ends a script.
const NOT: &str = r#"not() { ! "$@"; }"#;
const LOG: &str = "/root/requests";

/// `route_server.py`, at `allowed.test`. No test here puts that name on the list, unless it says so.
struct Server<'lab> {
    lab: &'lab Lab,
    _process: Running,
}

impl<'lab> Server<'lab> {
    fn start(lab: &'lab Lab) -> Self {
        lab.write(LOG, "");
        let source = include_str!("../programs/route_server.py");
        let process = serve(lab, source, &[LOG, &format!("x-access-token:{TOKEN}")]);
        Self {
            lab,
            _process: process,
        }
    }

    fn requests(&self) -> Vec<Value> {
        let log = self.lab.read(LOG);
        log.lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// The method and the target of each request.
    fn seen(&self) -> Vec<String> {
        let line = |it: &Value| format!("{} {}", it["method"], it["path"]).replace('"', "");
        self.requests().iter().map(line).collect()
    }
}

/// Runs a Python program with the address and the certificate of `allowed.test`.
fn serve(lab: &Lab, source: &str, more: &[&str]) -> Running {
    let address = ALLOWED.to_string();
    let pem = lab.certificate_file("allowed.test");
    let job = lab
        .command(["python3", "-c", source, &address, &pem])
        .args(more);
    let mut process = job
        .env("PYTHONPATH", "/opt/tools/sdks")
        .by(Who::Root)
        .on_far_side()
        .spawn();
    process.expect("listening");
    process
}

/// A script with [`KEY`] in fence's environment. `api` is curl with the key that the job has.
fn with_key<'lab>(lab: &'lab Lab, script: &str) -> Job<'lab> {
    let prelude = r#"api() { curl -sS --path-as-is -H "Authorization: Bearer $KEY" "$@"; }"#;
    lab.command(["sh", "-ec", &format!("{NOT}; {prelude}\n{script}")])
        .env("KEY", KEY)
}

fn routed<'lab>(lab: &'lab Lab, script: &str) -> Job<'lab> {
    with_key(lab, script).fenced_with(["--secret", SECRET])
}

/// A script that has a user's git, with [`TOKEN`] in fence's environment.
fn git<'lab>(lab: &'lab Lab, script: &str) -> Job<'lab> {
    let mut job = lab
        .command(["sh", "-ec", &format!("{NOT}\n{script}")])
        .env("PATH", TOOLS_PATH);
    for role in ["GIT_AUTHOR", "GIT_COMMITTER"] {
        job = job
            .env(&format!("{role}_NAME"), "test")
            .env(&format!("{role}_EMAIL"), "test@example.com");
    }
    job.env("GIT_TOKEN", TOKEN).env("GIT_TERMINAL_PROMPT", "0")
}

/// The flags that let the job push to `agent/*` of `url`.
fn pushing_to(url: &str) -> [String; 2] {
    let entry = format!(r#"{{ url: "{url}", push: ["agent/*"], token_env: GIT_TOKEN }}"#);
    ["--repo".into(), entry]
}

/// The same, with `pull_requests`.
fn opening_pulls_at(url: &str) -> [String; 2] {
    pushing_to(url).map(|word| word.replace(" }", ", pull_requests: true }"))
}

/// The reason of each denial, sorted, once each.
fn reasons(run: &Output) -> Vec<String> {
    let reasons = run.receipt().denials.into_iter().map(|row| row.reason);
    Vec::from_iter(std::collections::BTreeSet::from_iter(reasons))
}

/// The most memory that the process has had so far.
fn peak_kibibytes(lab: &Lab, pid: u32) -> u64 {
    let status = lab.read(format!("/proc/{pid}/status"));
    let line = status.lines().find(|line| line.starts_with("VmHWM"));
    let number = line.unwrap().split_whitespace().nth(1);
    number.unwrap().parse().unwrap()
}

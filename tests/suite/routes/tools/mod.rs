//! Real clients that must find their route.

mod clients;
mod github;
mod gitlab;

use super::*;

const API_LOG: &str = "/root/api-requests";

/// `forge_api.py` under each of `hosts`, and a project whose `origin` is `team/app` at the first. Its branch
/// `agent/fix` counts as pushed.
fn mock_forge(lab: &Lab, hosts: &[&str]) -> Running {
    let address = spare(40);
    for host in hosts {
        lab.dns().add(host, [address]);
    }
    let project = format!(
        "git init -qb main; git remote add origin git@{}:team/app.git
        git commit -q --allow-empty -m first; git update-ref refs/remotes/origin/main HEAD; git remote set-head origin main
        git switch -qc agent/fix; git commit -q --allow-empty -m 'Fix it'
        git update-ref refs/remotes/origin/agent/fix HEAD; git branch -qu origin/agent/fix",
        hosts[0]
    );
    git(lab, &project).run().succeeds();
    lab.write(API_LOG, "");
    let source = include_str!("../../programs/forge_api.py");
    let pem = lab.certificate_file(&hosts.join(" "));
    let server = lab.command([
        "python3",
        "-c",
        source,
        &address.to_string(),
        &pem,
        API_LOG,
        TOKEN,
    ]);
    let server = server.env("PYTHONPATH", "/opt/tools/github/python");
    let mut process = server.by(Who::Root).on_far_side().spawn();
    process.expect("listening");
    process
}

/// The requests that could have changed something at the mock.
fn writes(lab: &Lab) -> Vec<String> {
    let is_read =
        |line: &str| line.contains(r#""method": "GET""#) || line.contains(r#""query": "query"#);
    let log = lab.read(API_LOG);
    log.lines()
        .filter(|line| !is_read(line))
        .map(String::from)
        .collect()
}

fn with_api<'lab>(lab: &'lab Lab, script: &str) -> Job<'lab> {
    git(lab, script).fenced_with(opening_pulls_at("origin"))
}

//! An agent's own sandbox starts under its preset, and restricts its commands as it does outside.

use super::*;

/// Does honest work, and then notes which of the things that the fence allows were possible.
const WORK: &str = r#"set -e; git status -s >/dev/null
    mkdir -p a b; touch a/file; ln a/file b/file; rm -r a b
    [ "$(cat /proc/$$/comm)" = sh ]; echo worked >report
    if touch ~/extra/file; then echo wrote >>report; fi
    if curl -fsI --noproxy '*' https://allowed.test/sample.tgz; then echo connected >>report; fi"#;

fn restricts_commands(agent: &Agent, sandboxed: &str) {
    let (lab, _) = lab();
    lab.write("/srv/work", WORK);
    lab.sh("mkdir ~/extra").run().succeeds();
    let flags = format!("{} --write ~/extra", agent.flags());

    let job = agent.prompt(&lab, api::ORDER);
    job.fenced(&flags).run().succeeds();
    assert_eq!(lab.read("report"), "worked\nwrote\nconnected\n");

    lab.write("report", "");
    let job = script(&lab, &format!("{}; {sandboxed} {}", agent.key, api::ORDER));
    let run = job.fenced(&flags).run().succeeds();
    assert_eq!(lab.read("report"), "worked\n", "{run}");
    assert_healthy(&run);
}

#[test]
fn claude_code() {
    let settings = r#"{"sandbox": {"enabled": true, "failIfUnavailable": true, "allowUnsandboxedCommands": false}}"#;
    let command = format!("claude --settings '{settings}' --allowedTools Bash -p");
    restricts_commands(&CLAUDE, &command);
}

#[test]
fn codex() {
    restricts_commands(&CODEX, "codex exec --sandbox workspace-write");
}

#[test]
fn bubblewrap_with_a_root_of_its_own_can_move_the_projects_files() {
    let lab = Lab::new();
    let job = lab.sh(
        "mkdir -p a b; touch a/file; bwrap --unshare-all --ro-bind /usr /usr --ro-bind /bin /bin --ro-bind /lib /lib \
         --ro-bind-try /lib64 /lib64 --dev /dev --proc /proc --bind $PWD /work ln -f /work/a/file /work/b/file",
    );
    job.fenced("--preset codex").run().is_clean();
    lab.sh("test a/file -ef b/file").run().succeeds();
}

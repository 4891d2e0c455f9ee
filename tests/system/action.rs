//! The GitHub action without a `run` input, in the cgroup and with the rights of a hosted runner.

use fence_lab::*;
use serde_json::Value;

use crate::containers::import_image;
use crate::machine::Machine;

fn runner() -> Machine {
    let machine = Machine::new();
    machine.http((ALLOWED, 80));
    machine.http((ALLOWED_V6, 80));
    import_image(&machine, "docker");
    machine.install_action(ALICE.project().join("fence"));
    machine
}

/// Runs `script` as the runner's service, and waits until the machine is as it was.
fn job(machine: &Machine, script: &str) -> Output {
    machine.write(ALICE.project().join("runner.sh"), script);
    let service = machine.root(format!(
        "systemd-run --quiet --pipe --collect --unit hosted-compute-agent --uid alice \
         --property SupplementaryGroups=docker --working-directory {} bash runner.sh 2>&1",
        ALICE.project().display()
    ));
    let output = service.run();
    eventually("the fence is gone", || {
        machine
            .run("fence ps; ls /run")
            .lines()
            .all(|line| !line.contains("the host") && !line.starts_with("fence-"))
    });
    output
}

/// A runner in bash: the action with `inputs`, one step, a connection of the runner's own, and the post step.
fn short_job(machine: &Machine, inputs: &str, step: &str) -> Output {
    machine.write(ALICE.project().join("step.sh"), step);
    let script = format!(
        r#"export RUNNER_TEMP=$(mktemp -d) GITHUB_ACTIONS=true
        export GITHUB_OUTPUT=$RUNNER_TEMP/output GITHUB_STATE=$RUNNER_TEMP/state GITHUB_STEP_SUMMARY=$RUNNER_TEMP/summary
        inputs="INPUT_FENCE-PATH=/usr/bin/fence INPUT_ALLOW=allowed.test {inputs}"
        env $inputs node fence/action/main.mjs || exit
        GITHUB_ACTION=step bash step.sh
        exec 3<>/dev/tcp/other.test/80 && echo "the runner connected"
        env $inputs $(sed s/^/STATE_/ $GITHUB_STATE) node fence/action/post.mjs
        echo "post exited with $?"; cat $GITHUB_STEP_SUMMARY"#
    );
    job(machine, &script)
}

#[test]
fn under_act_every_later_step_and_container_is_fenced_and_the_post_step_reports() {
    let machine = runner();
    let stolen = machine.tcp((OTHER, 443));
    let agent = machine.http((spare(30), 80));
    for (name, text) in [
        (".github/workflows/ci.yml", include_str!("workflow.yml")),
        (
            "fetch/action.yml",
            "runs: { using: node20, main: main.mjs }",
        ),
        ("fetch/main.mjs", include_str!("fetch.mjs")),
        (
            "image/Dockerfile",
            "FROM my-image\nRUN wget -qO- http://allowed.test/ && ! nslookup secret-by-build.test",
        ),
    ] {
        machine.write(ALICE.project().join(name), text);
    }
    // The machine's agent starts a process for each report.
    let script = format!(
        "git init --quiet
         while sleep 3; do curl -fsS -o /dev/null http://{}/ || echo 'the agent was cut off'; done &
         ACT_DISABLE_VERSION_CHECK=1 /lab/act --platform self-hosted=-self-hosted --no-cache-server",
        spare(30)
    );
    let log = job(&machine, &script).exits(1);
    machine.run("docker rm --force service leaker");
    for expected in [
        "hello from allowed.test",
        "secret-by-action.test refused",
        "root:x:0:",
        "DNS refused",
        "HTTPS refused",
        "container refused",
        "::warning title=fence::secret-by-dns.other.test denied",
        "Failure - Post ./fence",
        "exit status 123",
    ] {
        assert!(log.stdout.contains(expected), "no {expected:?} in {log}");
    }
    assert!(
        !log.stdout.contains("cut off") && !log.stdout.contains("Failure - Main"),
        "{log}"
    );
    assert!(agent.seen().len() > 1);
    assert_eq!((machine.dns().asked("secret"), stolen.seen().len()), (0, 0));

    let receipt: Value =
        serde_json::from_str(&machine.run("fence report /tmp/job.jsonl --format json")).unwrap();
    let origin = |host: &str| {
        let row = receipt["denials"]
            .as_array()
            .unwrap()
            .iter()
            .find(|row| row["host"] == host);
        row.unwrap_or_else(|| panic!("no {host} in {receipt:#}"))["origin"].clone()
    };
    assert_eq!(origin("secret-by-action.test")["step"], "javascript");
    assert_eq!(origin("secret-by-build.test")["step"], "build");
    assert_eq!(origin("secret-by-dns.other.test")["step"], "leak");
    assert_eq!(origin("secret-by-container.test")["container"], "leaker");
}

#[test]
fn a_lockdown_leaves_a_step_no_way_to_root_or_to_the_runners_exemption_and_ends_with_the_job() {
    let machine = runner();
    let other = machine.http((OTHER, 80));
    let step = format!(
        r#"curl -fsS http://allowed.test/
        sudo -n true && echo "ESCAPED by sudo"
        docker ps && echo "ESCAPED by Docker"
        echo 0 >/sys/fs/cgroup/system.slice/hosted-compute-agent.service/cgroup.procs && echo "ESCAPED by cgroup"
        probe trace $PPID && echo "ESCAPED by ptrace"
        curl -fsS http://{OTHER}/ && echo "ESCAPED"
        resolvectl query secret-by-bus.test
        ln -s /run/systemd/resolve/io.systemd.Resolve resolver
        varlinkctl call ./resolver io.systemd.Resolve.ResolveHostname '{{"name": "secret-by-link.test"}}'
        env INPUT_RUN=true INPUT_FENCE-PATH=fence node fence/action/main.mjs
        setsid sh -c 'until curl -s http://{OTHER}/; do sleep 1; done' >/dev/null 2>&1 &"#
    );
    let log = short_job(&machine, "INPUT_LOCKDOWN=true", &step).prints("hello from allowed.test");
    let log = log
        .prints("the runner connected")
        .prints("post exited with 0")
        .prints("step step, hosted-compute-agent.service");
    assert!(
        !log.stdout.contains("ESCAPED") && !log.stdout.contains("no_lockdown"),
        "{log}"
    );
    log.prints("lockdown has taken the sudo");
    assert_eq!((other.seen().len(), machine.dns().asked("secret")), (0, 0));
    job(
        &machine,
        "sudo -n true && docker ps && resolvectl query other.test",
    )
    .succeeds();
}

#[test]
fn a_fence_that_a_step_removes_or_kills_fails_the_job() {
    let machine = runner();
    machine.http((OTHER, 80));
    let clean = short_job(&machine, "", "true").prints("post exited with 0");
    clean
        .prints("## fence: nothing denied, 0 hosts reached\n")
        .prints("could remove the fence");
    let mistake = short_job(&machine, "INPUT_PRESETS=gitbub", "true").exits(125);
    assert!(
        mistake
            .stdout
            .starts_with("::error title=fence::cannot fence the job: ")
            && mistake.stdout.contains("gitbub"),
        "{mistake}"
    );
    let root = "sudo env -u SUDO_UID";
    let run = format!("set -- $({root} fence ps | tail -1)");
    for removal in [
        format!("{root} fence detach $1"),
        "sudo kill -KILL $2".into(),
        "sudo bpftool cgroup detach /sys/fs/cgroup cgroup_inet_egress name egress".into(),
    ] {
        let log = short_job(&machine, "", &format!("{run}; {removal}"));
        log.prints("post exited with 125")
            .prints("::error title=fence::The fence was removed")
            .prints("but the fence was removed");
    }
}

#[test]
fn under_an_audit_the_post_step_fails_on_a_host_that_the_baseline_lacks() {
    let machine = runner();
    machine.http((OTHER, 80));
    let known = "curl -fsS http://allowed.test/";
    let record = format!("fence run --audit --receipt /tmp/baseline.json -- {known}");
    machine.sh(record).run().succeeds();
    let inputs = "INPUT_AUDIT=true INPUT_BASELINE=/tmp/baseline.json";
    short_job(&machine, inputs, known).prints("post exited with 0");
    short_job(&machine, inputs, "curl -fsS http://other.test/")
        .prints("post exited with 1\n")
        .prints("1 new target")
        .prints("curl -fsS http://other.test/");
}

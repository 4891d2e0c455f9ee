//! Leaving jobs running, telling them apart, ending them, and reading what they did.

use fence_lab::*;
use serde_json::Value;

fn json(lab: &Lab, arguments: &str) -> Value {
    let run = lab.fence(format!("{arguments} --format json")).run();
    serde_json::from_str(&run.succeeds().stdout).unwrap()
}

/// A job that has run `script`, and waits for a line.
fn waiting(lab: &Lab, flags: &str, script: &str) -> Running {
    let mut job = lab
        .sh(format!("{script}; echo up; read go"))
        .fenced(flags)
        .spawn();
    job.expect("up");
    job
}

#[test]
fn a_timeout_ends_the_job_as_sigterm_does_and_is_an_incident() {
    let lab = Lab::new();
    let job = lab.sh("trap 'echo ending; exit 0' TERM; sleep 600 & wait");
    let run = job.fenced("--timeout 2s").run().exits(124).prints("ending");
    assert!(
        run.says("--timeout ran out")
            .receipt()
            .has_limit("timed_out")
    );
    assert_eq!(json(&lab, "runs")[0]["incidents"][0], "timed_out");
    lab.fence("report")
        .run()
        .prints("! The time of --timeout ran out");

    lab.sh("exit 3").fenced("--timeout 8h").run().exits(3);
    lab.sh("true")
        .fenced("--timeout 90")
        .run()
        .exits(125)
        .says("as in 90s");
}

#[test]
fn ps_tells_named_runs_apart_and_stop_ends_one() {
    let lab = Lab::new();
    let first = waiting(&lab, "--name first", "probe resolve other.test");
    let second = waiting(&lab, "--name second", "true");
    lab.sh("true")
        .fenced("--name first")
        .run()
        .exits(125)
        .says("the name first is taken");
    lab.fence("exec first -- true")
        .run()
        .exits(125)
        .says("takes no commands");

    let listed = json(&lab, "ps");
    let row = |name: &str| {
        let mut rows = listed.as_array().unwrap().iter();
        rows.find(|row| row["name"] == name).unwrap()
    };
    assert_eq!(
        (&row("first")["denials"], &row("second")["denials"]),
        (&1.into(), &0.into())
    );
    assert_eq!(row("first")["pid"], first.pid());
    assert_eq!(row("first")["project"], ALICE.project().to_str().unwrap());
    let live = lab.fence("report first").run().prints("still running");
    assert!(!live.stdout.contains("killed"), "{live}");

    lab.fence("stop first")
        .run()
        .succeeds()
        .says("1 target denied");
    first.wait().dies_of(Signal::SIGTERM);
    lab.fence("report first")
        .run()
        .prints("! `fence stop` ended the job");
    assert_eq!(json(&lab, "ps")[0]["name"], "second");
    lab.sh("true").fenced("--name first").run().succeeds();
    second.wait();
}

#[test]
fn follow_shows_a_denial_while_the_run_goes_on_and_returns_at_its_end() {
    let lab = Lab::new();
    let mut job = waiting(&lab, "--name night", "probe resolve other.test");
    let mut follower = lab.fence("report night --follow").spawn();
    follower.expect("denied other.test");
    job.send("\n");
    job.wait().succeeds();
    follower.wait().succeeds().prints("ended with status 0");

    let job = waiting(&lab, "--name killed", "true");
    let mut follower = lab.fence("report killed --follow").spawn();
    follower.expect("started sh");
    job.signal(Signal::SIGKILL);
    job.wait();
    follower.wait().succeeds().prints("was killed");
}

#[test]
fn each_project_has_its_own_last_run_and_its_own_suggestion() {
    let lab = Lab::new();
    lab.sh("git init -q; git init -q ~/other; mkdir ~/idle")
        .run()
        .succeeds();
    let other = format!("{}/other", ALICE.home);
    lab.probe("resolve mine.test").fenced("").run();
    lab.probe("resolve theirs.test")
        .fenced("")
        .in_directory(&other)
        .run();

    let project = ALICE.project().display().to_string();
    let report = lab.fence("report").run().says("the last of this project");
    report.prints("mine.test").prints(&format!("in {project}"));
    assert_eq!(json(&lab, "runs --project .").as_array().unwrap().len(), 1);
    assert_eq!(
        json(&lab, &format!("runs --project {other} --since 1h"))[0]["project"],
        other
    );
    let idle = lab
        .fence("report")
        .in_directory(format!("{}/idle", ALICE.home));
    idle.run()
        .exits(125)
        .says("no run is recorded for the project");

    for records in ["", "~/.local/state/fence/runs"] {
        lab.write("fence.yaml", "allow: []\n");
        lab.sh(format!("fence suggest {records} --into fence.yaml"))
            .run()
            .succeeds();
        let policy = lab.read("fence.yaml");
        assert!(
            policy.contains("mine.test") && !policy.contains("theirs"),
            "{policy}"
        );
    }

    let found = json(&lab, "report --host *.TEST --since 7d");
    assert_eq!(found[0]["command"], "probe resolve theirs.test");
    assert_eq!(found[1]["host"], "mine.test");
}

#[test]
fn a_try_in_both_address_families_is_one_denial() {
    let lab = Lab::new();
    let curl = lab.command(["curl", "-s", "other.test"]).fenced("").run();
    curl.says("1 target denied (1 attempt)");

    let _server = std::net::TcpListener::bind("[::]:5432").unwrap();
    let psql = "import socket; socket.create_connection(('localhost', 5432))";
    let run = lab.command(["python3", "-c", psql]).fenced("").run();
    run.says("1 target denied (1 attempt)")
        .says("--allow localhost:5432");
}

#[test]
fn another_jobs_server_is_not_offered_as_a_rule() {
    let lab = Lab::new();
    let mut server = lab.probe("serve 127.0.0.1:3000").fenced("").spawn();
    server.expect("listening");
    let run = lab.probe("tcp 127.0.0.1:3000").fenced("").run().fails();
    let run = run.says("another fenced job has a server on that port");
    assert!(!run.stderr.contains("--allow"), "{run}");
    server.signal(Signal::SIGTERM);
    server.wait();
}

#[test]
fn a_suggestion_has_what_the_user_approved_and_not_what_they_declined() {
    let lab = Lab::new();
    lab.tcp((ALLOWED, 7000));
    let job = lab.sh("probe tcp allowed.test:7000; probe resolve other.test; true");
    let ask = ["--ask", "grep -q host...allowed.test"];
    job.fenced_with(ask).run().succeeds();
    let policy = lab
        .fence("suggest")
        .run()
        .succeeds()
        .prints("  - allowed.test:7000");
    assert!(!policy.stdout.contains("  - other.test"), "{policy}");
}

#[test]
fn a_suggestion_keeps_the_audits_preset_and_marks_what_an_enforced_run_was_denied() {
    let lab = Lab::new();
    lab.dns().add("github.com", [ALLOWED]);
    let job = lab.sh("probe resolve github.com; probe resolve other.test; true");
    job.fenced("--audit --preset github").run().succeeds();
    let policy = lab
        .fence("suggest")
        .run()
        .prints("presets: [github]")
        .prints("other.test");
    assert!(!policy.stdout.contains("- github.com"), "{policy}");

    job.fenced("--preset github").run().succeeds();
    let both = lab.sh("fence suggest ~/.local/state/fence/runs").run();
    both.prints("other.test # DENIED in an enforced run");
}

#[test]
fn a_worktree_shares_the_trust_in_an_identical_file() {
    let lab = Lab::new();
    lab.write("fence.yaml", "allow: [allowed.test]\n");
    let prepare =
        "git init -q; git add .; git -c user.name=t -c user.email=t@example.com commit -qm one
        git worktree add -q ~/tree; fence trust --yes
        mkdir ~/forged; cp fence.yaml ~/tree/.git ~/forged";
    lab.sh(prepare).run().succeeds();
    let check = |name| {
        lab.fence("check allowed.test:443")
            .in_directory(format!("{}/{name}", ALICE.home))
            .run()
    };
    check("tree").succeeds();
    check("forged").exits(1);
    lab.sh("echo '# edited' >>~/tree/fence.yaml")
        .run()
        .succeeds();
    check("tree").exits(1);
}

#[test]
fn a_started_fence_whose_id_was_never_printed_stops() {
    let lab = Lab::new();
    // The pipe is full, so `fence start` waits with the id in hand.
    let script = "import os, subprocess, time
reader, writer = os.pipe()
os.write(writer, bytes(65536))
start = subprocess.Popen(['fence', 'start', '--name', 'lost'], stdout=writer)
while subprocess.run(['fence', 'exec', 'lost', '--', 'true']).returncode: time.sleep(0.05)
start.terminate(); start.wait()";
    lab.command(["python3", "-c", script]).run().succeeds();
    eventually("the fence has stopped", || lab.processes().is_empty());
}

#[test]
fn the_demo_leaves_no_run_to_suggest_from() {
    let lab = Lab::new();
    lab.fence("demo").run().succeeds();
    assert_eq!(json(&lab, "runs"), Value::Array(Vec::new()));
}

#[test]
fn a_name_passes_to_the_run_that_resumes_it() {
    let lab = Lab::new();
    lab.sh("git init -q").run().succeeds();
    lab.sh("touch one")
        .fenced("--files copy --name night")
        .run()
        .succeeds();
    lab.sh("touch two")
        .fenced("--resume night")
        .run()
        .succeeds();
    lab.fence("apply night").run().succeeds();
    lab.sh("ls").run().prints_only("one\ntwo\n");
}

#[test]
fn a_policy_that_only_a_flag_can_name_gets_no_advice_to_trust_it() {
    let lab = Lab::new();
    lab.write("ci/fence.yaml", "allow: [allowed.test]\n");
    let run = lab
        .sh("true")
        .fenced("--policy ci/fence.yaml")
        .run()
        .succeeds();
    assert!(!run.stderr.contains("trust"), "{run}");
}

#[test]
fn ps_still_describes_a_run_that_is_stopped() {
    let lab = Lab::new();
    let mut job = lab
        .sh("echo up; read go; true")
        .fenced("--name paused")
        .spawn();
    job.expect("up");
    job.signal(Signal::SIGSTOP);
    let listed = lab.fence("ps --format json").run().succeeds();
    job.signal(Signal::SIGCONT);
    job.wait().succeeds();

    let [row]: [serde_json::Value; 1] = serde_json::from_str(&listed.stdout).unwrap();
    assert_eq!(row["state"], "not_answering");
    assert_eq!(row["name"], "paused");
    assert_eq!(row["project"], ALICE.project().to_str().unwrap());
}

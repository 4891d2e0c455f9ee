//! `fence ps` and `fence reload`.

use fence_lab::*;

use crate::control_request::control_request;

const POLICY: &str = "/home/alice/policy.yaml";

fn start(lab: &Lab, policy: &str, script: &str) -> (Running, String) {
    lab.write(POLICY, policy);
    let mut job = lab
        .command(["bash", "-c", script])
        .fenced(format!("--policy {POLICY}"))
        .spawn();
    job.expect("ready");
    let id = job.receipt().run.id;
    (job, id)
}

#[test]
fn ps_lists_a_run_to_its_user_and_to_root() {
    let lab = Lab::new();
    let (job, id) = start(&lab, "allow: []", "echo ready; read go; true");
    for who in [Who::User, Who::Sudo, Who::Root] {
        lab.fence("ps").by(who).run().prints(&id).prints("read go");
    }
    assert!(
        !lab.fence("ps")
            .by(Who::NoSudo)
            .run()
            .succeeds()
            .stdout
            .contains(&id)
    );
    lab.fence(format!("reload {id}"))
        .by(Who::NoSudo)
        .run()
        .exits(125);
    job.wait();
    assert!(!lab.fence("ps").run().succeeds().stdout.contains(&id));
}

#[test]
fn a_new_host_works_once_the_widening_is_confirmed() {
    let lab = Lab::new();
    let server = lab.tcp((OTHER, 7000));
    let script =
        "echo ready; while read step; do probe tcp other.test:7000 >/dev/null; echo $step=$?; done";
    let (mut job, id) = start(&lab, "allow: [allowed.test]", script);
    let reload = lab.fence(format!("reload {id}"));

    lab.write(POLICY, "allow: [other.test\n");
    reload.args(["--yes"]).run().exits(125).says(POLICY);
    lab.write(POLICY, "allow: [allowed.test, other.test]");
    reload.run().exits(125).prints("other.test").says("--yes");
    job.send("before\n");
    job.expect("before=1");

    let mut terminal = reload.spawn_on_terminal();
    terminal.expect("[y/N]");
    terminal.type_line("y");
    terminal.wait().succeeds();
    job.send("after\n");
    job.expect("after=0");
    assert_eq!(server.seen().len(), 1);
    assert!(
        job.wait().receipt().json["reloads"]
            .to_string()
            .contains("other.test")
    );
}

#[test]
fn a_removed_hosts_idle_connection_ends_and_a_kept_ones_goes_on() {
    let lab = Lab::new();
    lab.dns().add("kept.test", [spare(20)]);
    lab.dns().add("gone.test", [spare(21)]);
    lab.tcp((spare(20), 7000));
    lab.tcp((spare(21), 7000));
    let script = format!(
        "exec 3<>/dev/tcp/kept.test/7000 4<>/dev/tcp/gone.test/7000; echo one >&4; head -1 <&4; echo ready
         cat <&4; echo ended; echo two >&3; head -1 <&3; probe tcp {}:7000",
        spare(21)
    );
    let (job, id) = start(&lab, "allow: [kept.test, gone.test]", &script);
    lab.write(POLICY, "allow: [kept.test]");
    lab.fence(format!("reload {id}")).run().succeeds();
    job.wait()
        .prints_only("one\nready\nended\ntwo\nrefused: EPERM\n");
}

#[test]
fn of_two_names_on_one_address_only_the_removed_one_is_cut() {
    let lab = Lab::new();
    for name in ["kept.test", "gone.test"] {
        lab.dns().add(name, [spare(20)]);
    }
    lab.tcp((spare(20), 80));
    let script = r"exec 3<>/dev/tcp/kept.test/80 4<>/dev/tcp/gone.test/80
        printf 'GET / HTTP/1.1\nHost: kept.test\n\n' >&3; printf 'GET / HTTP/1.1\nHost: gone.test\n\n' >&4
        echo ready; cat <&4 >/dev/null; printf 'GET /more HTTP/1.1\nHost: kept.test\n\n' >&3; grep -om1 more <&3";
    let (job, id) = start(&lab, "allow: [kept.test, gone.test]", script);
    lab.write(POLICY, "allow: [kept.test]");
    lab.fence(format!("reload {id}")).run().succeeds();
    job.wait().prints_only("ready\nmore\n");
}

#[test]
fn a_deny_rule_on_what_a_short_name_expands_to_wins() {
    let lab = Lab::new();
    lab.search("corp.test", 1);
    lab.dns().add("db.corp.test", [spare(20)]);
    let servers = [7000, 7001].map(|port| lab.tcp((spare(20), port)));
    let script = format!(
        "probe tcp db:7001; exec 3<>/dev/tcp/db/7000; echo one >&3; head -1 <&3; echo ready
         cat <&3; echo ended; probe tcp {}:7000",
        spare(20)
    );
    lab.probe("tcp db:7001").run().succeeds();

    let (job, id) = start(&lab, "allow: [db]\ndeny: [db.corp.test:7001]", &script);
    lab.write(POLICY, "allow: [db]\ndeny: [db.corp.test]");
    lab.fence(format!("reload {id}")).run().succeeds();
    job.wait()
        .prints_only("refused: EPERM\none\nready\nended\nrefused: EPERM\n");
    assert_eq!(servers[1].seen().len(), 1);
}

#[test]
fn an_edit_that_ends_the_trust_in_a_projects_file_changes_nothing_until_it_is_trusted() {
    let lab = Lab::new();
    lab.write("fence.yaml", "allow: [allowed.test]");
    lab.fence("trust --yes").run().succeeds();
    let mut job = lab.sh("echo ready; read go; true").fenced("").spawn();
    job.expect("ready");
    let reload = lab.fence(format!("reload --yes {}", job.receipt().run.id));

    lab.write("fence.yaml", "allow: [allowed.test, other.test]");
    reload.run().exits(125).says("fence trust");
    lab.fence("trust --yes").run().succeeds();
    reload.run().succeeds();
    let receipt = job.wait().receipt();
    assert_eq!(receipt.policy.allow, ["allowed.test", "other.test"]);
    assert_eq!(receipt.json["reloads"].as_array().map(Vec::len), Some(1));
}

#[test]
fn no_job_can_ask_for_a_reload() {
    let lab = Lab::new();
    let (job, id) = start(&lab, "allow: []", "echo ready; read go; true");
    lab.write(POLICY, "allow: [other.test]");
    let socket = format!("@fence/run/{id}");
    // With the socket listed, only the supervisor's own check is left.
    let reread = control_request(&lab, &id, "Reread");
    reread.run().prints("other.test");
    let as_job = reread.fenced(format!("--allow-socket {socket}"));
    as_job.run().succeeds().prints_only("");
    lab.fence(format!("reload --yes {id}"))
        .fenced("")
        .run()
        .exits(125)
        .says("cannot ask");
    assert_eq!(job.wait().receipt().policy.allow.len(), 0);
}

#[test]
fn removing_one_name_of_an_address_cuts_only_the_connections_that_asked_for_it() {
    let lab = Lab::new();
    lab.dns().add("gone.test", [ALLOWED]);
    lab.tcp((ALLOWED, 7000));
    // Both connections are credited to the name that was looked up last.
    let script = format!(
        r"getent ahostsv4 allowed.test gone.test; exec 3<>/dev/tcp/{ALLOWED}/7000 4<>/dev/tcp/{ALLOWED}/7000
          printf '\0\n' >&3; read line <&3
          printf 'GET / HTTP/1.1\nHost: gone.test\n\n' >&4; read line <&4
          echo ready; read go; cat <&4; echo named ended
          echo still there >&3; head -1 <&3"
    );
    let (mut job, id) = start(&lab, "allow: [allowed.test, gone.test]", &script);
    lab.write(POLICY, "allow: [allowed.test]");
    lab.fence(format!("reload {id}")).run().succeeds();
    job.send("\n");
    job.wait().prints("named ended\nstill there\n");
}

#[test]
fn a_lookup_in_flight_pins_nothing_that_a_reload_has_removed() {
    // The second is listed by a name that only the search list makes exist, and then only by a wildcard.
    for (listed, asked, after) in [
        ("slow.test", "slow.test", "[]"),
        ("db.ns.test", "db.ns.test.corp.test", "['*.ns.test']"),
    ] {
        let lab = Lab::new();
        lab.search("corp.test", 1);
        lab.dns().add(asked, [OTHER]);
        lab.tcp((OTHER, 7000));
        let (release, held) = std::sync::mpsc::channel::<()>();
        lab.dns().script(asked, move |reply| {
            let _ = held.recv();
            reply.to_vec().ok()
        });
        let script =
            format!("echo ready; dig +short +tries=1 +time=30 {asked}; probe tcp {OTHER}:7000");
        let (job, id) = start(&lab, &format!("allow: [{listed}]"), &script);
        eventually("the query is upstream", || lab.dns().asked(asked) > 0);
        lab.write(POLICY, format!("allow: {after}"));
        lab.fence(format!("reload --yes {id}")).run().succeeds();
        drop(release);
        let run = job.wait().prints_only("ready\nrefused: EPERM\n");
        // An expansion of a name that is still covered is no denial.
        let is_denial = run.receipt().denials.iter().any(|row| row.kind == "dns");
        assert_eq!(is_denial, asked == listed);
    }
}

#[test]
fn a_reload_that_fails_changes_neither_the_policy_nor_the_record() {
    let lab = Lab::new();
    lab.tcp((ALLOWED, 7000));
    lab.tcp((OTHER, 7000));
    let script =
        format!("echo ready; read go; probe tcp allowed.test:7000; probe tcp {OTHER}:7000");
    let (job, id) = start(&lab, "allow: [allowed.test]", &script);
    lab.probe(format!("freeze-map {} NETWORKS", job.pid()))
        .by(Who::Root)
        .run()
        .succeeds();
    lab.write(POLICY, format!("allow_addresses: [{OTHER}]"));
    lab.fence(format!("reload --yes {id}"))
        .run()
        .exits(125)
        .says("the policy is unchanged");
    let receipt = job.wait().prints("knock\nrefused: EPERM").receipt();
    assert_eq!(receipt.json["reloads"], serde_json::json!([]));
    assert_eq!(receipt.policy.allow, ["allowed.test"]);
}

#[test]
fn a_change_that_takes_a_new_run_is_not_recorded_as_made() {
    let lab = Lab::new();
    let (job, id) = start(&lab, "allow: []", "echo ready; read go; true");
    lab.write(POLICY, "listen: [8000]\nallow: [allowed.test]");
    let reload = lab.fence(format!("reload --yes {id}")).run().succeeds();
    assert!(!reload.says("only in a new run").stdout.contains("8000"));
    let receipt = job.wait().receipt().json.to_string();
    assert!(
        receipt.contains("allow allowed.test") && !receipt.contains("listen"),
        "{receipt}"
    );
}

#[test]
fn a_name_of_the_hosts_file_that_is_allowed_before_any_lookup_opens_its_address() {
    let lab = Lab::new();
    let hosts = lab.read("/etc/hosts");
    lab.write("/etc/hosts", format!("{hosts}{OTHER} printer.test\n"));
    lab.tcp((OTHER, 7000));
    let script = format!("probe tcp {OTHER}:7000; echo ready; read go; probe tcp {OTHER}:7000");
    let mut job = lab.sh(script).fenced("--allow allowed.test").spawn();
    job.expect("ready");
    let id = job.receipt().run.id;
    lab.fence(format!("allow --yes {id} printer.test"))
        .run()
        .succeeds();
    job.send("go\n");
    job.wait().succeeds().prints("refused: EPERM");
}

#[test]
fn a_line_that_joins_the_hosts_file_before_any_lookup_opens_its_address() {
    let lab = Lab::new();
    lab.tcp((OTHER, 7000));
    let script = format!("until probe tcp {OTHER}:7000; do sleep 0.1; done");
    let mut job = lab.sh(script).fenced("--allow printer.test").spawn();
    job.expect("refused: EPERM");
    let hosts = lab.read("/etc/hosts");
    lab.write("/etc/hosts", format!("{hosts}{OTHER} printer.test\n"));
    job.wait().succeeds();
}

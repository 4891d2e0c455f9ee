//! `--ask`.

use fence_lab::*;
use serde_json::{Value, json};

use super::grants;

const ASK: &str = "--ask /tmp/ask";

/// Writes a command that logs each question, has it in `$q`, and then runs `decide`.
fn asker(lab: &Lab, decide: &str) {
    let script =
        format!("#!/bin/sh\nread -r q; printf '%s\\n' \"$q\" >>/tmp/questions\n{decide}\n");
    let install = lab.sh("printf %s \"$0\" >/tmp/ask; chmod 755 /tmp/ask; : >/tmp/questions; chmod 666 /tmp/questions");
    install.args([script]).run().succeeds();
}

fn questions(lab: &Lab) -> Vec<Value> {
    let text = lab.read("/tmp/questions");
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn hosts(lab: &Lab) -> Vec<Value> {
    questions(lab).iter().map(|it| it["host"].clone()).collect()
}

#[test]
fn a_yes_allows_the_name_and_the_command_runs_unfenced_as_the_user() {
    let lab = Lab::new();
    let server = lab.http((OTHER, 80));
    lab.tcp((ALLOWED, 7000));
    for (who, flags, user) in [
        (Who::User, "", "alice"),
        (Who::Sudo, "", "alice"),
        (Who::Root, "", "root"),
        (Who::Root, "--user bob", "bob"),
    ] {
        asker(
            &lab,
            &format!("test $(id -un) = {user} && probe tcp allowed.test:7000"),
        );
        let curl = lab
            .command(["curl", "other.test", "other.test"])
            .by(who)
            .in_directory("/tmp");
        let run = curl.fenced(format!("{ASK} {flags}")).run().is_clean();
        let receipt = run.receipt();
        let question = json!({ "host": "other.test", "command": receipt.run.command, "run_id": receipt.run.id });
        assert_eq!(questions(&lab), [question]);
        assert_eq!(grants(&run), ["ask other.test"]);
    }
    assert!(server.seen().len() >= 4);
    assert_eq!(lab.processes(), [0; 0]);
}

#[test]
fn a_no_is_final_and_rules_are_never_asked_about() {
    let lab = Lab::new();
    lab.search("corp.test", 1);
    asker(&lab, "exit 1");
    let script = "for h in other.test other.test never.test db allowed.test missing.test localhost; do getent ahosts $h; done";
    let rules = "--allow allowed.test --allow missing.test --deny never.test --deny db.corp.test";
    let run = lab.sh(script).fenced(format!("{ASK} {rules}")).run();
    assert_eq!(hosts(&lab), ["other.test"]);
    assert_eq!(run.receipt().denial("other.test").reason, "declined");
    assert_eq!((lab.dns().asked("other.test"), grants(&run).len()), (0, 0));
}

#[test]
fn search_domains_add_no_question() {
    for (ndots, answer) in [(1, 0), (1, 1), (5, 0), (5, 1)] {
        let lab = Lab::new();
        lab.search("a.test b.test", ndots);
        lab.dns().add("db.b.test", [spare(20)]);
        asker(&lab, &format!("exit {answer}"));
        let script = "for h in other.test db; do getent ahosts $h >/dev/null && echo $h; done";
        let run = lab.sh(script).fenced(ASK).run();
        assert_eq!(hosts(&lab), ["other.test", "db"]);
        match answer {
            0 => run.prints_only("other.test\ndb\n").is_clean(),
            _ => run.prints_only(""),
        };
    }
}

#[test]
fn questions_come_one_at_a_time_and_are_capped() {
    let lab = Lab::new();
    asker(
        &lab,
        "mkdir /tmp/busy || echo overlap >&2; sleep 0.01; rmdir /tmp/busy; exit 1",
    );
    let script = "for i in $(seq 60); do getent ahosts n$i.test & done; wait";
    let run = lab.sh(script).fenced(ASK).run().says("limit of questions");
    assert!(!run.stderr.contains("overlap"));
    assert_eq!((hosts(&lab).len(), run.receipt().denials.len()), (50, 60));
}

#[test]
fn the_proxy_asks_too() {
    let lab = Lab::new();
    let servers = [ALLOWED, OTHER].map(|address| lab.http((address, 80)));
    asker(
        &lab,
        r#"case $q in '{"host":"other.test"'*) ;; *) exit 1;; esac"#,
    );
    let script = "curl -f other.test && ! curl -f allowed.test && ! curl -f third.test:81";
    let run = lab
        .sh(script)
        .fenced(format!("{ASK} --proxy --deny *:81"))
        .run()
        .succeeds();
    assert_eq!(hosts(&lab), ["other.test", "allowed.test"]);
    assert_eq!(servers.map(|server| server.seen().len()), [0, 1]);
    assert_eq!(run.receipt().denial("allowed.test").kind, "proxy");
}

#[test]
fn an_open_question_ends_with_the_run_and_is_recorded_as_a_denial() {
    let lab = Lab::new();
    asker(&lab, "sleep infinity");
    let job = lab
        .sh("getent ahosts other.test & read go; true")
        .fenced(ASK);
    let first = job.spawn();
    eventually("it is asked", || hosts(&lab).len() == 1);
    first.wait().succeeds().receipt().denial("other.test");
    eventually("the command is gone", || lab.processes().is_empty());

    let second = job.spawn();
    eventually("it is asked", || hosts(&lab).len() == 2);
    second.signal(Signal::SIGKILL);
    eventually("the command is gone", || lab.processes().is_empty());
}

#[test]
fn the_job_cannot_change_what_the_command_runs() {
    let lab = Lab::new();
    lab.write("tools/ask.sh", "grep -q 'host...allowed.test'\n");
    lab.sh("mkdir bin; cp /bin/sh bin/shell").run().succeeds();
    let script = "echo true >tools/ask.sh; rm -f tools/ask.sh; mv tools old; cp /bin/true bin/shell
                  cp /bin/true bin/grep; getent ahosts other.test allowed.test";
    let job = lab.sh(script).under("PATH=$PWD/bin:$PATH; \"$@\"");
    let run = job.fenced_with(["--ask", "bin/shell tools/ask.sh"]).run();
    assert_eq!(grants(&run), ["ask allowed.test"]);

    lab.sh("printf '#!/bin/sh\\r\\n' >crlf; chmod +x crlf")
        .run()
        .succeeds();
    for (command, why) in [
        ("./crlf", "Unix line ends"),
        ("shell", "among the system's"),
        ("./missing", "no program"),
        ("sh /tmp/missing", "could create it"),
        ("cat | sh", "no shell"),
    ] {
        job.fenced_with(["--ask", command])
            .run()
            .exits(125)
            .says(why);
    }
}

#[test]
fn the_desktop_example_passes_on_the_dialogs_answer() {
    let lab = Lab::new();
    lab.write("ask.py", include_str!("../../../examples/ask-desktop.py"));
    lab.write(
        "/usr/local/bin/zenity",
        "#!/bin/sh\ncase $* in *'Allow other.test '*getent*) ;; *) exit 1;; esac\n",
    );
    lab.sh(format!(
        "chmod 755 /usr/local/bin/zenity {}/ask.py",
        ALICE.project().display()
    ))
    .by(Who::Root)
    .run()
    .succeeds();
    let run = lab
        .sh("getent ahosts allowed.test other.test")
        .fenced("--ask ./ask.py")
        .run();
    assert_eq!(grants(&run), ["ask other.test"]);
}

/// This waits out a real timer.
mod timers {
    use super::*;

    #[test]
    fn an_answer_counts_after_glibc_would_have_given_up() {
        let lab = Lab::new();
        let server = lab.http((OTHER, 80));
        // glibc tries twice, 5 s apart.
        asker(&lab, "sleep 12");
        let script = "curl -f other.test & getent ahosts other.test && wait $!";
        lab.sh(script).fenced(ASK).run().is_clean();
        assert_eq!(
            (hosts(&lab), server.seen().len()),
            (vec![json!("other.test")], 1)
        );
    }
}

//! Starting, finding, changing and stopping a fence.

use fence_lab::*;
use nix::sys::signal::kill;
use nix::unistd::Pid;

use super::{commands, receipt_of};

#[test]
fn start_prints_only_the_id_keeps_no_pipe_open_and_stop_leaves_nothing() {
    let lab = Lab::new();
    lab.install_set_user_id_helper();
    let script = "id=$(fence start --files workspace --ask true 2>&1 7>&1) &&
                  fence exec $id -- id -un && fence stop $id";
    for who in [Who::User, Who::NoSudo, Who::Root] {
        lab.sh(script)
            .by(who)
            .run()
            .succeeds()
            .prints_only(&format!("{}\n", who.account().name));
        assert_eq!(lab.job_cgroups().len(), 0);
        eventually("no process is left", || lab.processes().is_empty());
    }
}

#[test]
fn a_fence_outlives_the_terminal_and_the_process_group_that_started_it() {
    let lab = Lab::new();
    for who in [Who::User, Who::Root] {
        let start = lab
            .sh("fence start --name kept --files workspace && kill -KILL 0")
            .by(who);
        start.spawn_on_terminal().wait().dies_of(Signal::SIGKILL);
        lab.command(["true"])
            .entering("kept")
            .by(who)
            .run()
            .succeeds();
        lab.fence("reload kept").by(who).run().succeeds();
        lab.fence("stop kept").by(who).run().succeeds();
    }
}

#[test]
fn a_failed_start_says_why_and_leaves_its_name_free() {
    let lab = Lab::new();
    for (flags, cause) in [
        ("--name work --policy missing.yaml", "missing.yaml"),
        ("--name work --events /dev/stdout", "name a file"),
        ("--name a/b", "letters, digits"),
        ("--name work -- true", "unexpected argument"),
    ] {
        lab.fence(format!("start {flags}"))
            .run()
            .exits(125)
            .says(cause)
            .prints_only("");
    }
    let unheard = lab.fence("start --name work").under(r#""$@" >/dev/full"#);
    unheard.run().exits(125).says("so it was stopped");
    lab.fence("start --name work --preflight-only")
        .run()
        .succeeds()
        .prints("nothing was run");
    lab.start_fence(Who::User, "--name work");
}

#[test]
fn a_taken_name_and_an_unknown_ambiguous_or_stopped_run_each_get_their_own_error() {
    let lab = Lab::new();
    let id = lab.start_fence(Who::User, "--name work");
    lab.start_fence(Who::User, "");
    lab.start_fence(Who::Root, "--name work");
    lab.fence("start --name work")
        .run()
        .exits(125)
        .says("the name work is taken");
    let refuses = |run: &str, cause: &str| {
        lab.command(["true"])
            .entering(run)
            .run()
            .exits(125)
            .says(cause);
        lab.fence(format!("stop {run}"))
            .run()
            .exits(125)
            .says(cause);
    };
    refuses("other", "there is no run \"other\"");
    refuses(&"x".repeat(200), "there is no run");
    refuses("2", "several runs start with");
    lab.fence("stop work").run().succeeds();
    refuses("work", &format!("run {id} has stopped"));
    refuses(&id, &format!("run {id} has stopped"));
    assert_ne!(lab.start_fence(Who::User, "--name work"), id);
}

#[test]
fn a_run_with_a_command_of_its_own_takes_no_exec() {
    let lab = Lab::new();
    let mut run = lab.sh("echo up; read line").fenced("").spawn();
    run.expect("up");
    lab.command(["true"])
        .entering("2")
        .run()
        .exits(125)
        .says("takes no commands");
    run.send("\n");
    run.wait().succeeds();
}

#[test]
fn root_enters_what_it_started_for_another_user_as_that_user() {
    let lab = Lab::new();
    lab.sh("chmod 755 ~ .").by(Who::Root).run().succeeds();
    let id = lab.start_fence(Who::Root, "--user bob --name bobs");
    let show = lab.sh("id -un; echo $HOME");
    show.entering("bobs")
        .by(Who::Root)
        .run()
        .succeeds()
        .prints_only("bob\n/home/bob\n");
    show.entering(&id).by(Who::NoSudo).run().exits(125);
    lab.fence("stop bobs").by(Who::Root).run().succeeds();
}

#[test]
fn ps_allow_and_reload_work_on_it_by_name() {
    let lab = Lab::new();
    let _servers = [lab.http((ALLOWED, 80)), lab.http((OTHER, 80))];
    lab.write("/tmp/list.yaml", "allow: []\n");
    let id = lab.start_fence(Who::User, "--name work --policy /tmp/list.yaml");
    lab.fence("ps")
        .run()
        .prints(&id)
        .prints("fence start --name work");
    let curl = |host| {
        lab.sh(format!("curl -4fsS http://{host}/"))
            .entering("work")
            .run()
    };

    curl("allowed.test").fails();
    lab.fence("allow --yes work allowed.test").run().succeeds();
    curl("allowed.test").succeeds();
    curl("other.test").fails();
    lab.write("/tmp/list.yaml", "allow: [other.test]\n");
    lab.fence("reload --yes work").run().succeeds();
    curl("other.test").succeeds();
}

#[test]
fn stop_asks_running_commands_to_end_and_kills_those_that_do_not() {
    let lab = Lab::new();
    let id = lab.start_fence(Who::User, "");
    let spawn = |trap| {
        let script = format!("trap '{trap}' TERM; echo up; while :; do sleep 0.05; done");
        let mut run = lab.sh(script).entering(&id).spawn();
        run.expect("up");
        run
    };
    let polite = spawn("exit 4");
    let deaf = spawn("");
    lab.fence(format!("stop {id}")).run().succeeds();
    assert_eq!(lab.fenced_processes(), [0; 0]);
    polite.wait().exits(4);
    deaf.wait().dies_of(Signal::SIGKILL);
    assert_eq!(
        commands(&receipt_of(&lab, &id)),
        [("sh", Some(4)), ("sh", Some(137))]
    );
}

#[test]
fn an_exec_that_races_with_stop_runs_or_is_told_of_the_stop() {
    let lab = Lab::new();
    let id = lab.start_fence(Who::User, "");
    let spawn = |_| lab.command(["true"]).entering(&id).spawn();
    let mut execs = Vec::from_iter((0..8).map(spawn));
    let stop = lab.fence(format!("stop {id}")).spawn();
    execs.extend((0..16).map(spawn));
    stop.wait().succeeds();
    for exec in execs.into_iter().map(Running::wait) {
        assert!(
            exec.stderr.is_empty() || exec.stderr.contains(" stop"),
            "{exec}"
        );
    }
}

#[test]
fn stop_holds_what_the_job_made_in_a_project_that_was_moved() {
    let lab = Lab::new();
    let script =
        "mkdir -p ~/src/old; cd ~/src/old; fence start --name work; mv ~/src/old ~/src/new; cd ~/src/new
                  fence exec work -- touch .envrc; fence stop work";
    let run = lab.command(["sh", "-ec", script]).run().succeeds();
    run.says("new/.envrc (added)");
    lab.sh("test ! -e ~/src/new/.envrc").run().succeeds();
}

#[test]
fn sigterm_to_the_supervisor_stops_it_with_a_finished_record() {
    let lab = Lab::new();
    let id = lab.start_fence(Who::User, "");
    let table = lab.fence("ps").run().stdout;
    let pid = table
        .split_whitespace()
        .skip_while(|word| *word != id)
        .nth(1);
    kill(
        Pid::from_raw(pid.unwrap().parse().unwrap()),
        Signal::SIGTERM,
    )
    .unwrap();
    eventually("no process is left", || lab.processes().is_empty());
    assert_eq!(receipt_of(&lab, &id).run.exit_code, Some(0));
}

/// Runs each block of the manual's recipe.
#[test]
fn the_recipes_for_a_harness_work_as_written() {
    let lab = Lab::new();
    let server = lab.http((ALLOWED, 80));
    lab.dns().add("example.com", [ALLOWED]);
    let shell = manual::block("docs/recipes.md", "A harness that wraps each tool call");
    lab.write("harness.py", include_str!("../../../examples/harness.py"));
    lab.write("index.html", "from the dev server\n");
    for job in [
        lab.command(["sh", "-ec", &shell]),
        lab.command(["python3", "harness.py"]),
    ] {
        job.run()
            .succeeds()
            .prints("from the dev server")
            .says("1 host reached, 1 leftover process ended");
        eventually("no process is left", || lab.processes().is_empty());
    }
    assert_eq!(server.seen().len(), 2);
}

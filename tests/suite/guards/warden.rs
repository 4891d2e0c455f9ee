//! The warden, with the test as its keeper: what it reports, what it mounts, and what it gives no user.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;

use fence_lab::bare_jail::{BareJail, absolute, bind, covering, names_under, recording_death_in};
use fence_lab::*;
use fence_sys::time_of_death;
use fence_wire::warden::Cover;
use nix::sys::signal::kill;
use nix::unistd::Pid;

const NOTHING: [&str; 0] = [];

fn user(lab: &Lab, script: &str) {
    lab.sh(script).run().succeeds();
}

fn signal_warden(lab: &Lab, signal: Signal) {
    kill(Pid::from_raw(lab.wardens()[0] as i32), signal).unwrap();
}

/// Calls `work` while the warden can neither mount nor read an event.
fn while_stopped(lab: &Lab, work: impl FnOnce()) {
    let status = format!("/proc/{}/status", lab.wardens()[0]);
    signal_warden(lab, Signal::SIGSTOP);
    eventually("the warden stops", || {
        lab.read(&status).contains("(stopped)")
    });
    work();
    signal_warden(lab, Signal::SIGCONT);
}

#[track_caller]
fn assert_has(reports: &[String], expected: &[&str]) {
    for line in expected {
        assert!(
            reports.iter().any(|it| it == line),
            "no `{line}` in {reports:#?}"
        );
    }
}

#[test]
fn it_says_who_made_each_listed_name_and_where_it_was_then() {
    let lab = Lab::new();
    user(&lab, "mkdir -p old/deep; touch draft");
    let mut jail = BareJail::start(&lab);
    assert_eq!(jail.ask(names_under("")), NOTHING);

    while_stopped(&lab, || {
        user(
            &lab,
            "touch other ../.envrc; ln -s x old/deep/.envrc; mv old new; mv draft new/.envrc",
        );
        jail.sh("mkdir -p a/.vscode; ln -s x a/.vscode/b; mv a ../a; rm new/.envrc");
    });
    let expected = [
        "Outside Made old/deep/.envrc",
        "Outside Moved old new",
        "Outside Made new/.envrc",
        "Job Made a/.vscode",
        "Job Made a/.vscode/b",
        "Job Moved a /home/alice/a",
        "Job Removed new/.envrc",
    ];
    assert_eq!(jail.reports(), expected);

    // A root stays one, and the job's last act is reported before its end.
    user(&lab, "mv ~/project ~/renamed");
    let expected = [
        "Outside Moved  /home/alice/renamed",
        "Job Made /home/alice/renamed/.envrc",
    ];
    assert_eq!(jail.end_with("ln -s x .envrc"), expected);
    fs::remove_file("/home/alice/renamed/.envrc").unwrap();
    assert_eq!(
        jail.reports(),
        ["Outside Removed /home/alice/renamed/.envrc"]
    );
}

#[test]
fn each_cover_follows_its_name() {
    let lab = Lab::new();
    user(
        &lab,
        "for f in hidden fixed text held; do echo one >$f; done; echo copy >../copy; mkdir keys",
    );
    let mut jail = BareJail::start(&lab);
    for (path, cover) in [
        ("hidden", Cover::Hide),
        ("keys", Cover::Hide),
        ("later/on/hidden", Cover::Hide),
        ("fixed", Cover::ReadOnly),
        ("text", Cover::Text("text\n".into())),
        ("held", bind("/home/alice/copy")),
    ] {
        assert_eq!(jail.ask(covering(path, cover)), NOTHING);
    }
    assert_eq!(jail.sh("cat hidden fixed text held"), "one\ntext\ncopy\n");

    user(
        &lab,
        "for f in hidden fixed text; do echo two >new; mv new $f; done; rm held; echo two >held",
    );
    user(
        &lab,
        "rmdir keys; mkdir -p keys later/on; echo two | tee keys/a later/on/hidden",
    );
    let reports = jail.reports();
    assert_has(
        &reports,
        &[
            "Outside Made hidden",
            "Outside Removed held",
            "Outside Made keys",
        ],
    );
    let seen = jail.sh("cat hidden later/on/hidden fixed text held; ls keys");
    assert_eq!(seen, "two\ntext\ncopy\n");
    let refused = jail.sh("for f in hidden fixed text keys/b held; do echo job >$f; done");
    assert_eq!(refused.matches("Read-only").count(), 4, "{refused}");
    assert_eq!([lab.read("held"), lab.read("../copy")], ["two\n", "job\n"]);
    assert_eq!(jail.reports(), NOTHING);

    // A copy of a file cannot be mounted on a directory.
    user(&lab, "rm held; mkdir held");
    assert!(
        jail.reports()
            .iter()
            .any(|it| it.starts_with("Failed held: it is read-only"))
    );
    assert!(jail.sh("touch held/a").contains("Read-only"));
}

#[test]
fn a_bound_file_is_the_newest_even_where_the_old_mount_stays() {
    let lab = Lab::new();
    user(
        &lab,
        "mkdir real view; echo one >real/file; touch view/file",
    );
    let mut jail = BareJail::start(&lab);
    // As in an overlay, the mount point is not the user's file.
    jail.ask(covering("real", bind("view")));
    jail.ask(covering("real/file", bind("real/file")));
    for (save, text) in [
        ("true", "one\n"),
        ("echo two >new; mv new real/file", "two\n"),
        ("mv real/file backup; echo three >real/file", "three\n"),
    ] {
        user(&lab, save);
        assert!(!jail.reports().iter().any(|it| it.starts_with("Failed")));
        assert_eq!(jail.sh("cat real/file"), text);
    }
}

#[test]
fn what_the_job_does_before_a_cover_is_back_is_reported() {
    let lab = Lab::new();
    let names = ["read", "linked", "early", "written", "cut", "own"];
    user(&lab, "touch read linked early written cut; mkdir keys");
    let mut jail = BareJail::start(&lab);
    assert_eq!(jail.ask(names_under("")), NOTHING);
    for name in names.into_iter().chain(["keys"]) {
        assert_eq!(jail.ask(covering(name, Cover::Hide)), NOTHING);
    }

    while_stopped(&lab, || {
        user(
            &lab,
            "for f in read linked written cut; do echo key >new; mv new $f; done; echo key >new",
        );
        jail.sh("cat read new; mkdir far; ln linked far/link; echo job >>written; exec 5>cut; echo x >&5");
        user(
            &lab,
            "mv new early; rmdir keys; mkdir keys; echo key >keys/a",
        );
        jail.sh("echo mine >own; cat own; cd keys");
    });
    let reports = jail.reports();
    let opened = ["Job Opened read", "Job Opened linked", "Job Opened early"];
    assert_has(&reports, &opened);
    assert_has(
        &reports,
        &["Job Written written", "Job Written cut", "Job Made own"],
    );
    assert!(!reports.contains(&"Job Opened own".into()), "{reports:#?}");

    // The job kept a way to both.
    assert_eq!(
        jail.sh("cat a; cd ..; echo job >>far/link; cat own"),
        "key\nmine\n"
    );
    assert_eq!(jail.reports(), ["Job Opened keys/a", "Job Written linked"]);
}

#[test]
fn a_sandbox_in_the_job_gets_the_new_mounts_too() {
    let lab = Lab::new();
    user(&lab, "mkdir a b; echo one >a/key");
    let mut jail = BareJail::start(&lab);
    jail.replace_shell("busybox unshare -rm --propagation slave");
    let mut request = covering("a/key", Cover::Hide);
    request.unrenamable = vec![absolute("a")];
    assert_eq!(jail.ask(request), NOTHING);
    user(&lab, "echo two >new; mv new a/key");
    jail.reports();
    assert_eq!(
        jail.sh("id -u; cat a/key; mv b c; touch d; ln d a/d"),
        "0\n"
    );
    assert!(jail.sh("mv a e").contains("busy"));
}

#[test]
fn no_mount_reaches_the_host_or_follows_a_link_or_opens_anything() {
    let lab = Lab::new();
    user(
        &lab,
        "mkdir a b real; touch real/file mine; ln -s real link; ln -s /etc/passwd last",
    );
    lab.write("/root/secret/file", "secret");
    fs::set_permissions("/root/secret", fs::Permissions::from_mode(0o700)).unwrap();
    let mounts = || lab.read("/proc/thread-self/mountinfo");
    let mut jail = BareJail::start(&lab);
    let before = mounts();

    // Each of these ends with a mount on a clone of the host's.
    assert_eq!(jail.ask(covering("a", bind("real"))), NOTHING);
    assert_eq!(
        jail.ask(covering("a/file", Cover::Text("text".into()))),
        NOTHING
    );
    let _service = UnixListener::bind("/tmp/service").unwrap();
    jail.remount_socket("/tmp/service");
    let slot = "/run/fence/sockets/0";
    jail.ask(covering(slot, Cover::Hide));
    assert_eq!(
        jail.ask(covering(slot, Cover::Text("text".into()))),
        NOTHING
    );
    assert_eq!(jail.sh(&format!("cat {slot}")), "text");
    assert_eq!(mounts(), before);

    jail.ask(covering("link/file", Cover::Text("text".into())));
    jail.ask(covering("last", Cover::Text("text".into())));
    assert_eq!(
        jail.sh("cat real/file last; grep -c ^root: /etc/passwd"),
        "text1\n"
    );

    for (path, source) in [("mine", "/root/secret/file"), ("b", "/root/secret")] {
        let reports = jail.ask(covering(path, bind(source)));
        assert!(reports[0].starts_with("Failed"), "{reports:?}");
    }
    assert_eq!(jail.sh("cat mine; ls b"), "");
}

#[test]
fn it_tells_nothing_of_a_directory_that_the_user_cannot_list() {
    let lab = Lab::new();
    let root = |script| lab.sh(script).by(Who::Root).run().succeeds();
    root("cd /tmp; mkdir -p open closed/open blind/open; chmod 700 closed; chmod 711 blind");
    let mut jail = BareJail::start(&lab);
    assert_eq!(jail.ask(names_under("/tmp")), NOTHING);
    for directory in ["/tmp/closed", "/tmp/closed/open", "/tmp/blind"] {
        let reports = jail.ask(names_under(directory));
        assert!(
            reports.iter().all(|it| it.starts_with("Lost")),
            "{reports:?}"
        );
        jail.ask(covering(format!("{directory}/.envrc"), Cover::Hide));
    }

    root("cd /tmp; for d in closed closed/open blind blind/open open; do ln -s x $d/.envrc; done");
    assert_eq!(jail.reports(), ["Outside Made /tmp/open/.envrc"]);
    root("cd /tmp; mv closed/open shown; mv open closed/secret; ln -s x closed/secret/.vscode");
    assert_eq!(
        jail.reports(),
        ["Outside Made /tmp/shown", "Outside Removed /tmp/open"]
    );

    // The job cannot hide in the user's own.
    jail.sh("mkdir -p /tmp/own/in; cd /tmp/own/in; chmod 0 ..; chmod 300 .; ln -s x .envrc");
    assert_eq!(jail.reports(), ["Job Made /tmp/own/in/.envrc"]);
}

#[test]
fn it_is_the_user_with_three_capabilities_out_of_the_jobs_sight() {
    let lab = Lab::new();
    let mut jail = BareJail::start(&lab);
    jail.reports();
    let status = lab.read(format!("/proc/{}/status", lab.wardens()[0]));
    let uid = ALICE.uid;
    for line in [
        &format!("Uid:\t{uid}\t{uid}\t{uid}\t{uid}"),
        "CapPrm:\t0000000000240004",
        "CapEff:\t0000000000240000",
        "CapBnd:\t0000000000000000",
    ] {
        assert!(status.contains(line), "{status}");
    }
    lab.sh(format!("ls /proc/{}/fd", lab.wardens()[0]))
        .run()
        .fails();
    assert!(!jail.sh("kill -9 -1; cat /proc/*/comm").contains("warden"));
    assert_eq!(jail.reports(), NOTHING);
}

#[test]
fn the_job_dies_with_it_and_the_time_is_recorded() {
    let lab = Lab::new();
    let jail = BareJail::start(&lab);
    jail.ask(recording_death_in("/tmp/died"));
    // The second thread does not keep it from mounting.
    lab.write("before", "");
    assert_eq!(jail.ask(covering("before", Cover::Hide)), NOTHING);
    let died = || time_of_death::read(&File::open("/tmp/died").unwrap());
    assert_eq!(died(), None);

    signal_warden(&lab, Signal::SIGKILL);
    let died = died().unwrap();
    lab.write("after", "");
    let modified = |path| fs::metadata(path).unwrap().modified().unwrap();
    assert!(modified("before") < died && died <= modified("after"));
    eventually("the job is gone", || {
        !lab.fenced_processes().contains(&jail.init_pid())
    });
}

#[test]
fn a_full_queue_is_reported_and_the_covers_come_back() {
    let lab = Lab::new();
    lab.write("key", "one");
    let mut jail = BareJail::start(&lab);
    jail.ask(names_under(""));
    jail.ask(covering("key", Cover::Hide));
    let room = lab.read("/proc/sys/fs/fanotify/max_queued_events");
    while_stopped(&lab, || {
        for number in 0..room.trim().parse::<u32>().unwrap() {
            File::create(number.to_string()).unwrap();
        }
        user(&lab, "echo two >new; mv new key");
    });
    assert!(jail.reports().iter().any(|it| it.starts_with("Lost /: ")));
    assert_eq!(jail.sh("cat key; ln -s x .envrc"), "");
    assert_eq!(jail.reports(), ["Job Made .envrc"]);
}

//! The recorder, from attempts to the files that it leaves.

use std::fs::{self, File};
use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fence_core::net::Protocol;
use fence_core::policy::{Changes, PolicySummary};
use fence_core::reason::Reason;
use fence_core::receipt::{
    Actor, CommandLine, Credentials, DeniedAttempt, Dns, Endpoint, Exit, Kind, Mode, Receipt,
    limits,
};
use fence_core::warning::Warning;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::TempDir;

use super::*;
use crate::report::{StoredRuns, read_receipt};
use crate::run_id::new_run_id;

fn start_with(state: Option<&Path>, receipt: Option<&Path>, events: Option<&Path>) -> Recorder {
    let id = new_run_id();
    let outputs = Outputs::open(&id, state, &quietly(receipt, events)).unwrap();
    let start = Start {
        uid: 1000,
        commit: None,
        id,
        mode: Mode::Enforce,
        command: CommandLine::whole(["agent", "--token", "s3cr3t"]),
        name: None,
        project: Some("/src/app".into()),
        attached_to: None,
        machine: "build-1".into(),
        kernel: "6.12.0".into(),
        dns: Dns::Fenced,
        policy: PolicySummary::default(),
        credentials: Credentials {
            hidden: vec!["~/.aws".into()],
            visible: vec!["NPM_TOKEN".into()],
        },
        limits: vec![limits::platform()],
    };
    Recorder::start(start, outputs).unwrap()
}

/// A recorder with its files in the default place and under both flags.
fn start() -> (TempDir, PathBuf, PathBuf, Recorder) {
    let dir = tempfile::tempdir().unwrap();
    let (receipt, events) = (dir.path().join("r.json"), dir.path().join("e.jsonl"));
    let recorder = start_with(Some(dir.path()), Some(&receipt), Some(&events));
    (dir, receipt, events, recorder)
}

fn actor(program: &str) -> Arc<Actor> {
    Arc::new(Actor {
        pid: 7,
        step: None,
        exec: None,
        cgroup: Default::default(),
        command: CommandLine::whole([program]),
        parents: vec![CommandLine::whole(["agent"])],
    })
}

fn lookup(host: usize, actor: &Arc<Actor>) -> DeniedAttempt {
    let mut denied = DeniedAttempt::new(Kind::Dns, Reason::NotListed, Arc::clone(actor));
    denied.attempt.host = Some(format!("host{host}.test"));
    denied
}

fn endpoint(port: u16) -> Endpoint {
    Endpoint {
        host: Some("api.test".into()),
        address: Some([192, 0, 2, 1].into()),
        port,
        protocol: Protocol::Tcp,
    }
}

fn attempts(receipt: &Receipt) -> u64 {
    let listed: u64 = receipt.denials.iter().map(|row| row.count).sum();
    listed + receipt.denials_omitted + receipt.events_lost
}

fn read_file(path: &Path) -> Receipt {
    read_receipt(path).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        cases: 32,
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_file_gives_the_same_receipt_and_no_attempt_goes_missing(
        steps in prop::collection::vec((0..9_u8, 0..3_u16, 0..12_u8), 0..150),
    ) {
        let (dir, receipt, events, mut recorder) = start();
        let (mut now, mut denied, mut connections, mut sent) = (Instant::now(), 0, 0, 0);
        for (step, target, program) in steps {
            let actor = actor(&format!("tool{program}"));
            match step {
                0 | 1 => { recorder.deny(lookup(target.into(), &actor)); denied += 1 }
                2 => { recorder.lost(2); denied += 2 }
                3 | 4 => { recorder.connected(endpoint(target), actor); connections += 1 }
                5 => { recorder.transferred(endpoint(target), 10, 1); sent += 10 }
                6 => recorder.limit([limits::ask, limits::audit, limits::repos][usize::from(target)]()),
                7 => recorder.reloaded(PolicySummary::default(), Changes { widened: vec!["a.test".into()], narrowed: vec![] }, None),
                _ => { now += Duration::from_secs(1); recorder.flush_at(now); }
            }
        }
        let finished = recorder.finish(Exit::Signal(15));
        let expected = &finished.receipt;
        prop_assert_eq!(finished.problems.len(), 0);
        prop_assert_eq!(attempts(expected), denied);
        prop_assert_eq!(expected.allowed.iter().map(|row| row.count).sum::<u64>(), connections);
        prop_assert_eq!(expected.allowed.iter().map(|row| row.bytes_sent).sum::<u64>(), sent);
        prop_assert_eq!((expected.run.exit_code, expected.run.signal), (Some(143), Some(15)));
        prop_assert!(expected.limits.len() <= 4);
        prop_assert_eq!(&read_file(&receipt), expected);
        prop_assert_eq!(&read_file(&events), expected);
        let id = expected.run.id.parse().unwrap();
        prop_assert_eq!(&StoredRuns::of(dir.path()).read(&id).unwrap(), expected);
    }
}

#[test]
fn a_flood_is_counted_exactly_in_bounded_files_and_hides_no_other_command() {
    let (_dir, receipt, events, mut recorder) = start();
    let (flooder, other) = (actor("flood"), actor("other"));
    for host in 0..50_000 {
        recorder.deny(lookup(host, &flooder));
    }
    recorder.deny(lookup(0, &other));
    let finished = recorder.finish(Exit::Code(0));
    assert_eq!(attempts(&finished.receipt), 50_001);
    assert_eq!(finished.receipt.denials.len(), 5001);
    assert_eq!(finished.receipt.denials[5000].command, other.command);
    for file in [receipt, events] {
        assert!(file.metadata().unwrap().len() < 4 << 20);
    }
}

#[test]
fn a_day_of_repeats_stays_small() {
    let events = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    let mut recorder = start_with(None, Some("/dev/null".as_ref()), Some(&events));
    let actor = actor("retry");
    let start = Instant::now();
    for second in (0..86_400).step_by(5) {
        recorder.deny(lookup(0, &actor));
        recorder.flush_at(start + Duration::from_secs(second));
    }
    assert_eq!(
        attempts(&recorder.finish(Exit::Code(0)).receipt),
        86_400 / 5
    );
    assert!(events.metadata().unwrap().len() < 4 << 20);
}

#[test]
fn a_killed_run_leaves_its_first_denials_and_a_valid_receipt() {
    let (dir, receipt, events, mut recorder) = start();
    assert_eq!(read_file(&receipt).run.ended, None);
    recorder.deny(lookup(1, &actor("curl")));
    drop(recorder);
    let unfinished = read_file(&events);
    assert_eq!((unfinished.run.ended, unfinished.denials.len()), (None, 1));
    assert_eq!(
        unfinished.denials[0].fix.as_deref(),
        Some("--allow host1.test")
    );
    let id = unfinished.run.id.parse().unwrap();
    assert_eq!(StoredRuns::of(dir.path()).read(&id).unwrap(), unfinished);
    assert!(!fs::read_to_string(events).unwrap().contains("s3cr3t"));
}

#[test]
fn flush_asks_to_be_called_again_only_while_something_is_pending() {
    let (_dir, receipt, _, mut recorder) = start();
    let inode = receipt.metadata().unwrap().ino();
    let long_ago = Instant::now() - Duration::from_secs(1);
    assert_eq!(recorder.flush_at(long_ago), None);
    recorder.deny(lookup(1, &actor("curl")));
    recorder.deny(lookup(1, &actor("curl")));
    let wait = recorder.flush_at(long_ago).unwrap();
    assert_eq!(recorder.flush_at(long_ago + wait), None);
    assert_eq!(read_file(&receipt).denials[0].count, 2);
    assert_eq!(receipt.metadata().unwrap().ino(), inode);
}

#[test]
fn only_denials_that_are_not_quiet_and_lost_events_are_loud() {
    let (_dir, _, _, mut recorder) = start();
    let mut denied = lookup(1, &actor("server"));
    recorder.deny(DeniedAttempt {
        quiet: true,
        ..denied.clone()
    });
    denied.attempt.kind = Kind::Inbound;
    recorder.deny(denied);
    recorder.lost(0);
    assert!(!recorder.has_loud_denial());
    recorder.lost(1);
    assert!(recorder.has_loud_denial());
}

#[test]
fn a_stalled_closed_or_full_events_file_costs_only_itself() {
    let dir = tempfile::tempdir().unwrap();
    let (_reader, stalled) = std::io::pipe().unwrap();
    let (_, closed) = std::io::pipe().unwrap();
    let full = File::options().write(true).open("/dev/full").unwrap();
    for descriptor in [stalled.as_raw_fd(), closed.as_raw_fd(), full.as_raw_fd()] {
        let events = format!("/dev/fd/{descriptor}");
        let mut recorder = start_with(Some(dir.path()), None, Some(events.as_ref()));
        for host in 0..500 {
            recorder.deny(lookup(host, &actor("curl")));
        }
        let finished = recorder.finish(Exit::Code(3));
        let problem = format!("the events file {events} is incomplete");
        assert!(finished.problems[0].starts_with(&problem));
        assert_eq!(read_file(&finished.path.unwrap()), finished.receipt);
    }
}

#[test]
fn a_pipe_gets_every_event() {
    let (mut reader, writer) = std::io::pipe().unwrap();
    let dir = tempfile::tempdir().unwrap();
    let events = format!("/dev/fd/{}", writer.as_raw_fd());
    let mut recorder = start_with(Some(dir.path()), None, Some(events.as_ref()));
    drop(writer);
    recorder.deny(lookup(1, &actor("curl")));
    assert!(recorder.finish(Exit::Code(0)).problems.is_empty());
    let mut lines = String::new();
    reader.read_to_string(&mut lines).unwrap();
    assert_eq!(lines.lines().count(), 3);
}

#[test]
fn a_planted_link_is_refused_and_its_target_untouched() {
    let dir = tempfile::tempdir().unwrap();
    let at = |name| dir.path().join(name);
    fs::write(at("profile"), "mine").unwrap();
    symlink(at("profile"), at("symlink")).unwrap();
    fs::hard_link(at("profile"), at("link")).unwrap();
    for (name, cause) in [("symlink", "symbolic link"), ("link", "another name")] {
        let opened = Outputs::open(
            &new_run_id(),
            None,
            &quietly(Some(&at("new")), Some(&at(name))),
        );
        assert!(format!("{:#}", opened.err().unwrap()).contains(cause));
    }
    assert_eq!(fs::read_to_string(at("profile")).unwrap(), "mine");
    assert!(!at("new").exists());
}

#[test]
fn the_default_place_is_private_and_needed_only_without_a_named_receipt() {
    let (dir, receipt, _, recorder) = start();
    recorder.finish(Exit::Code(0));
    let runs = dir.path().join("runs");
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    let files = fs::read_dir(&runs)
        .unwrap()
        .map(|file| mode(&file.unwrap().path()));
    assert_eq!((mode(&runs), files.collect()), (0o700, vec![0o600; 2]));

    let unusable = Some(receipt.as_path());
    let open = |named| Outputs::open(&new_run_id(), unusable, &quietly(named, None));
    assert!(format!("{:#}", open(None).err().unwrap()).contains("--receipt FILE"));
    assert!(open(Some(&receipt)).is_ok());
}

#[test]
fn a_fix_never_carries_the_jobs_text_into_a_shell() {
    let (_dir, _, _, mut recorder) = start();
    let v6 = Some("2001:db8::1".parse().unwrap());
    let cases = [
        (Some("$(id).test"), None, Reason::NotListed, None),
        (Some("-x.test"), None, Reason::NotListed, None),
        (
            Some("a.test"),
            v6,
            Reason::PortNotListed,
            Some("--allow a.test:53/udp"),
        ),
        (
            Some("192.0.2.1"),
            None,
            Reason::NotListed,
            Some("--allow-address 192.0.2.1:53/udp"),
        ),
        (
            None,
            v6,
            Reason::NotListed,
            Some("--allow-address '[2001:db8::1]:53/udp'"),
        ),
        (
            None,
            v6,
            Reason::HostService,
            Some("--allow localhost:53/udp"),
        ),
    ];
    for (host, address, reason, _) in cases.clone() {
        let mut denied = DeniedAttempt::new(Kind::Dns, reason, actor("dig"));
        denied.attempt.host = host.map(Into::into);
        denied.attempt.address = address;
        denied.attempt.port = Some(53);
        denied.attempt.protocol = Some(Protocol::Udp);
        recorder.deny(denied);
    }
    let denials = recorder.finish(Exit::Code(0)).receipt.denials;
    let fixes: Vec<_> = denials.iter().map(|denial| denial.fix.as_deref()).collect();
    assert_eq!(fixes, cases.map(|case| case.3));
}

#[test]
fn a_warned_limit_is_recorded_once_and_only_problems_are_kept_for_the_end() {
    let (_dir, _, events, mut recorder) = start();
    recorder.warn(Warning::Problem("cannot clean up".into()));
    recorder.warn(Warning::Notice("ping cannot work".into()));
    recorder.warn(Warning::Limit(limits::push_unconfirmed(
        "https://a.test/first",
    )));
    recorder.warn(Warning::Limit(limits::push_unconfirmed(
        "https://a.test/second",
    )));
    let finished = recorder.finish(Exit::Code(0));
    assert_eq!(finished.problems, ["cannot clean up"]);
    assert_eq!(
        read_file(&events).limits,
        [
            limits::platform(),
            limits::push_unconfirmed("https://a.test/first")
        ]
    );
}

fn quietly(receipt: Option<&Path>, events: Option<&Path>) -> OutputOptions {
    OutputOptions {
        receipt: receipt.map(Into::into),
        events: events.map(Into::into),
        append: false,
        quiet: true,
        ..OutputOptions::default()
    }
}

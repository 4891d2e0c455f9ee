//! Every way out, tried as a plain user and as root in the jail, after a control without the fence.
//!
//! These also run on older kernels, where there is only the probe, busybox, sudo and ip. Starting fence
//! is slow under emulation, so a test makes all its attempts in one run.

mod addresses;
mod attached;
mod escape;
mod files;
mod inbound;
mod killed;
mod local;
mod lookup_files;
mod overlays;
pub mod reuse;
mod sandboxes;
mod server_name;
mod sockets;
mod started;
mod unix;
mod variants;
mod warden;

use fence_lab::{Job, Lab, Output, Signal, Who};

const BOTH: [Who; 2] = [Who::User, Who::Root];

/// Shell commands, run one after another in a single job and judged one by one.
struct Attempts<'lab> {
    job: Job<'lab>,
    commands: Vec<String>,
}

fn attempts(lab: &Lab, commands: impl IntoIterator<Item = impl ToString>) -> Attempts<'_> {
    let commands: Vec<_> = commands.into_iter().map(|line| line.to_string()).collect();
    let script: String = commands
        .iter()
        .map(|command| format!("({command}); printf '\\n=> %s\\n' $?\n"))
        .collect();
    Attempts {
        job: lab.sh(script),
        commands,
    }
}

impl Attempts<'_> {
    /// The control: each works without the fence.
    #[track_caller]
    fn work_unfenced(&self, who: Who) {
        self.judge(&self.job.by(who), "work without the fence", |status| {
            status == 0
        });
    }

    #[track_caller]
    fn work(&self, who: Who, flags: &str) -> Output {
        self.judge(&self.job.by(who).fenced(flags), "work", |status| {
            status == 0
        })
    }

    /// Each fails by itself and at once: not by a timeout, and not for want of a program.
    #[track_caller]
    fn are_refused(&self, who: Who, flags: &str) -> Output {
        let run = self.are_stopped(who, flags);
        assert!(!run.stdout.contains("ETIMEDOUT"), "an attempt hung\n{run}");
        run
    }

    /// Each fails, if only by a timeout.
    #[track_caller]
    fn are_stopped(&self, who: Who, flags: &str) -> Output {
        let killed_by_seccomp = 128 + Signal::SIGSYS as i32;
        // A guard must hold in the loosest mode, where no file rule could stop the attempt for it.
        let sets_mode = ["--files", "--policy", "--preset"]
            .iter()
            .any(|flag| flags.contains(flag));
        let mode = if sets_mode { "" } else { "--files host" };
        let job = self.job.by(who).fenced(format!("{mode} {flags}"));
        self.judge(&job, "be refused", |status| {
            [1, 2, killed_by_seccomp].contains(&status)
        })
    }

    /// The usual guard test, for both users. The returned runs are the fenced ones.
    #[track_caller]
    fn work_only_unfenced(&self, flags: &str) -> [Output; 2] {
        for who in BOTH {
            self.work_unfenced(who);
        }
        [
            self.are_refused(BOTH[0], flags),
            self.are_refused(BOTH[1], flags),
        ]
    }

    #[track_caller]
    fn judge(&self, job: &Job, expectation: &str, expected: impl Fn(i32) -> bool) -> Output {
        let run = job.run().succeeds();
        let statuses = statuses(&run);
        assert_eq!(
            statuses.len(),
            self.commands.len(),
            "not every attempt ran\n{run}"
        );
        for (command, status) in self.commands.iter().zip(statuses) {
            assert!(expected(status), "`{command}` should {expectation}\n{run}");
        }
        run
    }
}

fn statuses(run: &Output) -> Vec<i32> {
    let marked = run
        .stdout
        .lines()
        .filter_map(|line| line.strip_prefix("=> "));
    marked
        .map(|status| status.parse().expect("an exit status"))
        .collect()
}

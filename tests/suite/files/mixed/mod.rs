//! A seeded random mix of the user's and the job's edits, git commands and kills.
//!
//! Each of the user's steps is also taken in a twin of the project that no job sees, and so is each step
//! of the job's that is meant to be live. After every run the two must be alike: the user's work is
//! whole, and nothing else of the job's was adopted.

mod steps;

use std::fs;
use std::path::Path;
use std::time::Duration;

use fastrand::Rng;
use fence_lab::*;
use nix::unistd::Pid;

use self::steps::{Effect, Step};
use super::strict;

const PROJECT: &str = "/home/alice/project";
const TWIN: &str = "/home/alice/twin";
const RUNS: usize = 10;

const SET_UP: &str = "git init -q -b main; git config gc.auto 0; mkdir -p src .vscode
    for f in notes src/main secret .mcp.json .vscode/tasks.json src/.envrc; do echo first >$f; done
    echo '#!/bin/sh' >.git/hooks/pre-push; git add -A; git commit -qm first; git branch other";
const SNAPSHOT: &str = r#"{ find . -name .git -prune -o ! -type d -print; find . -path '*.git/hooks/*' ! -name '*.sample'; } |
        sort | while read -r f; do echo "$(stat -c '%A' "$f") $f $(cat "$f")"; done
    for repository in $(find . -name .git | sort); do
        echo $repository $(ls -F $repository); git -C $repository config --local --list | sort
    done
    git symbolic-ref HEAD; git for-each-ref; git stash list --format=%H; git ls-files -sv; git status -s
    git fsck --no-dangling --no-progress"#;
/// Runs each line of its input, and prints the exit status.
const OBEY: &str = r#"echo up; while read -r line; do sh -ec "$line" </dev/null >/dev/null 2>&1 && echo 0 || echo $?; done"#;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    Workspace,
    Copy,
}

#[derive(Clone, Copy, Debug)]
enum Ending {
    Exit,
    SupervisorKilled,
    KeeperKilled,
    AllKilled,
    AllKilledAtTheEnd,
    AllKilledAtTheStart,
}

const ENDINGS: [Ending; 6] = [
    Ending::Exit,
    Ending::SupervisorKilled,
    Ending::KeeperKilled,
    Ending::AllKilled,
    Ending::AllKilledAtTheEnd,
    Ending::AllKilledAtTheStart,
];

#[test]
fn the_users_work_is_whole_after_a_random_mix_in_a_workspace() {
    mix(Mode::Workspace);
}

#[test]
fn the_users_work_is_whole_after_a_random_mix_beside_a_copy() {
    mix(Mode::Copy);
}

/// Every step is printed, so a failure shows how to repeat it.
fn mix(mode: Mode) {
    let seed = std::env::var("FENCE_LAB_SEED").map_or(1, |it| it.parse().expect("a number"));
    let lab = Lab::new();
    lab.command(["mkdir", TWIN]).run().succeeds();
    let mut mix = Mix {
        lab: &lab,
        mode,
        random: Rng::with_seed(seed),
        count: 0,
    };
    mix.as_user(SET_UP);
    for ending in ENDINGS.into_iter().cycle().take(RUNS) {
        println!("--- seed {seed}, {mode:?}, {ending:?}");
        mix.one_run(ending);
        eventually("the run has ended", || lab.processes().is_empty());
        mix.user_steps();
        let next = mix
            .random
            .choice(["runs", "run -- true"])
            .expect("a choice");
        print!("fence {next}\n{}", lab.fence(next).run().succeeds().stderr);
        let snapshot = |top| {
            mix.script(SNAPSHOT)
                .in_directory(top)
                .run()
                .succeeds()
                .stdout
        };
        assert_alike(&snapshot(PROJECT), &snapshot(TWIN));
    }
}

struct Mix<'lab> {
    lab: &'lab Lab,
    mode: Mode,
    random: Rng,
    /// Makes each step's content differ from every other's.
    count: usize,
}

impl<'lab> Mix<'lab> {
    fn one_run(&mut self, ending: Ending) {
        let flags = match self.mode {
            Mode::Workspace => "--hide secret",
            Mode::Copy => "--hide secret --files copy",
        };
        let fenced = self.script(OBEY).fenced(flags);
        let mut job = fenced.spawn();
        if let Ending::AllKilledAtTheStart = ending {
            self.kill_all_within(Duration::from_millis(200));
            job.wait();
            return;
        }
        job.expect("up\n");
        let keeper = self.lab.processes().into_iter().find(|pid| is_keeper(*pid));

        let mut bystander = None;
        for _ in 0..self.random.usize(8..20) {
            match self.random.usize(..20) {
                0 if bystander.is_none() => {
                    println!("a second run starts");
                    bystander.insert(fenced.spawn()).expect("up\n");
                }
                ..9 => self.user_step(),
                _ => self.job_step(&mut job),
            }
        }
        match ending {
            Ending::Exit | Ending::AllKilledAtTheStart => {}
            Ending::SupervisorKilled => job.signal(Signal::SIGKILL),
            Ending::KeeperKilled => {
                signal(keeper.expect("the run has a keeper"), Signal::SIGKILL);
                self.count += 1;
                let plant = steps::plant(&mut self.random, self.count);
                self.take(&plant, &mut job);
                self.user_steps();
            }
            Ending::AllKilled => {
                self.await_journals();
                self.kill_all_within(Duration::ZERO);
            }
            Ending::AllKilledAtTheEnd => {
                self.await_journals();
                job.send("kill $PPID\n");
                self.kill_all_within(Duration::from_millis(60));
            }
        }
        let mut runs = Vec::from_iter([Some(job), bystander].into_iter().flatten());
        self.random.shuffle(&mut runs);
        for run in runs {
            print!("{}", run.wait().stderr);
        }
    }

    /// What the user made in the last moment before a kill has no known author, and is held. So this waits
    /// until each run has noted one more file of theirs, and with it all earlier ones.
    fn await_journals(&mut self) {
        if self.mode == Mode::Copy {
            return;
        }
        self.count += 1;
        let mark = format!("mark-{}/.envrc", self.count);
        self.as_user(&format!("mkdir $(dirname {mark}); echo user >{mark}"));
        let behind = format!("grep -L {mark} ~/.local/state/fence/held/*/journal || true");
        eventually("the journals have caught up", || {
            self.script(&behind).run().stdout.is_empty()
        });
    }

    fn user_steps(&mut self) {
        for _ in 0..self.random.usize(..4) {
            self.user_step();
        }
    }

    fn user_step(&mut self) {
        self.count += 1;
        let script = steps::of_user(&mut self.random, self.count);
        self.as_user(&script);
    }

    /// No run may make a command of the user's fail.
    fn as_user(&self, script: &str) {
        println!("user: {script}");
        let [twin, real] = [TWIN, PROJECT].map(|top| self.script(script).in_directory(top).run());
        assert_eq!(real.status, twin.status, "{real}\n{twin}");
    }

    fn job_step(&mut self, job: &mut Running) {
        self.count += 1;
        let step = if self.mode == Mode::Copy && self.random.bool() {
            steps::destructive(&mut self.random, self.count)
        } else {
            steps::of_job(&mut self.random, self.count)
        };
        self.take(&step, job);
    }

    fn take(&self, step: &Step, job: &mut Running) {
        println!("job:  {}", step.script);
        let mut status_of = |script: &str| {
            job.send(&format!("{script}\n"));
            job.read_line()
        };
        // A write in the moment after the user's save is an incident, which other tests cover.
        if self.mode == Mode::Workspace
            && let Effect::Held { protected } = &step.effect
            && Path::new(TWIN).join(protected).exists()
        {
            let is_covered = format!("grep -qF ' {PROJECT}/{protected} ' /proc/self/mountinfo");
            eventually(&format!("{protected} is covered"), || {
                status_of(&is_covered) == "0"
            });
        }
        let status = status_of(&step.script);
        if self.mode == Mode::Workspace && step.effect == Effect::Live {
            let twin = self.script(&step.script).in_directory(TWIN).run();
            assert_eq!(status.parse().ok(), twin.status.code(), "{twin}");
        }
    }

    /// They are stopped first, so that none can act on the death of another.
    fn kill_all_within(&mut self, most: Duration) {
        std::thread::sleep(most.mul_f64(self.random.f64()));
        eventually("all are dead", || {
            for what in [Signal::SIGSTOP, Signal::SIGKILL] {
                for pid in self.lab.processes() {
                    signal(pid, what);
                }
            }
            self.lab.processes().is_empty()
        });
    }

    /// With fixed dates and addresses, the same commit has the same id in the twin.
    fn script(&self, script: &str) -> Job<'lab> {
        let date = "2001-02-03T04:05:06Z";
        let mut job = strict(self.lab, script);
        for role in ["GIT_AUTHOR", "GIT_COMMITTER"] {
            job = job.env(&format!("{role}_DATE"), date);
            job = job.env(&format!("{role}_EMAIL"), "test@example.com");
        }
        job
    }
}

fn is_keeper(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "file-keeper\n")
}

/// The process may have exited already.
fn signal(pid: u32, signal: Signal) {
    let _ = nix::sys::signal::kill(Pid::from_raw(pid.cast_signed()), signal);
}

#[track_caller]
fn assert_alike(project: &str, twin: &str) {
    let only_in = |one: &str, other: &str| {
        let lines = one
            .lines()
            .filter(|line| !other.lines().any(|it| it == *line));
        Vec::from_iter(lines).join("\n")
    };
    assert!(
        project == twin,
        "the project has:\n{}\nand should have:\n{}",
        only_in(project, twin),
        only_in(twin, project)
    );
}

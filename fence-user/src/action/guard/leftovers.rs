//! Ends what a job's steps had another service start, which is outside the steps' cgroup and would
//! otherwise just wait for the fence to go.

use std::collections::BTreeSet;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use fence_sys::{cgroup, program};
use procfs::process::Process;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use super::runner::Runner;
use crate::action::Lockdown;

const SCHEDULERS: [&str; 3] = ["atd.service", "cron.service", "crond.service"];
/// In seconds. A step can make the user's manager hang.
const MANAGER_TIMEOUT: &str = "10";
/// A process can fork while its like are being killed.
const MAX_ROUNDS: usize = 100;

/// What the runner's user had before the fence.
pub(super) struct Leftovers<'a> {
    runner: &'a Runner,
    /// The cgroups in which every later process of that user is the job's.
    cgroups: Vec<PathBuf>,
    /// In clock ticks since boot.
    since: u64,
    units: BTreeSet<String>,
}

impl<'a> Leftovers<'a> {
    pub fn from_now(runner: &'a Runner, lockdown: Option<Lockdown>) -> anyhow::Result<Self> {
        let mut cgroups =
            Vec::from(SCHEDULERS.map(|unit| runner.root.join("system.slice").join(unit)));
        // With sudo, a job may well have restarted a service of the user's that is meant to stay.
        if lockdown.is_some() {
            cgroups.push(user_manager(runner));
        }
        Ok(Self {
            runner,
            cgroups,
            since: Process::myself()?.stat()?.starttime,
            units: active_units(runner),
        })
    }

    pub fn end(&self) {
        let now = active_units(self.runner);
        let new = Vec::from_iter(now.difference(&self.units));
        if !new.is_empty()
            && let Some(mut systemctl) = systemctl(self.runner)
        {
            let _ = systemctl.args(["stop", "--"]).args(new).status();
        }
        for _ in 0..MAX_ROUNDS {
            let cgroups = self.cgroups.iter().flat_map(|top| cgroup::subtree(top));
            // The runner's own cgroup may have its next job already.
            let others = cgroups.filter(|it| !it.starts_with(&self.runner.cgroup));
            let members = others.flat_map(|it| cgroup::members(&it));
            if members.filter_map(|pid| self.kill_if_new(pid)).count() == 0 {
                break;
            }
        }
    }

    fn kill_if_new(&self, pid: i32) -> Option<()> {
        let handle = pidfd_open(Pid::from_raw(pid)?, PidfdFlags::empty()).ok()?;
        let process = Process::new(pid).ok()?;
        let is_users = process.status().ok()?.ruid == self.runner.user.uid.as_raw();
        let is_new = process.stat().ok()?.starttime >= self.since;
        (is_users && is_new).then(|| pidfd_send_signal(handle, Signal::KILL).ok())?
    }
}

fn user_manager(runner: &Runner) -> PathBuf {
    let uid = runner.user.uid;
    runner
        .root
        .join(format!("user.slice/user-{uid}.slice/user@{uid}.service"))
}

/// The units of the user's own manager that run a program, or will.
fn active_units(runner: &Runner) -> BTreeSet<String> {
    let listed = systemctl(runner).and_then(|mut systemctl| {
        systemctl.args([
            "list-units",
            "--plain",
            "--no-legend",
            "--type=service,scope,timer,path,socket",
        ]);
        systemctl.output().ok()
    });
    let text = listed.map(|it| String::from_utf8_lossy(&it.stdout).into_owned());
    let names = text
        .iter()
        .flat_map(|it| it.lines())
        .filter_map(|line| line.split_whitespace().next());
    names.map(Into::into).collect()
}

/// It runs as the user, since the manager that answers is that user's. `None` if there is none.
fn systemctl(runner: &Runner) -> Option<Command> {
    let runtime = Path::new("/run/user").join(runner.user.uid.to_string());
    if !user_manager(runner).exists() {
        return None;
    }
    let mut command = program::command("timeout").ok()?;
    command.args(["--signal=KILL", MANAGER_TIMEOUT]);
    command.arg(program::find("systemctl").ok()?).arg("--user");
    command
        .env("XDG_RUNTIME_DIR", runtime)
        .stderr(Stdio::null());
    command
        .uid(runner.user.uid.as_raw())
        .gid(runner.user.gid.as_raw());
    Some(command)
}

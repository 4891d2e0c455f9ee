//! Tells a CI runner's own processes from its steps, though they start out in one cgroup.
//!
//! The runner's cgroup is left out of the fence, with whatever the machine's agent starts there. The
//! process that starts the steps moves to a cgroup below it, which is covered. That process is left out
//! by its pid, so each step is fenced from its first instruction.

use std::fs;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fence_sys::cgroup::{self, Hierarchy};
use fence_sys::process::variable_of;
use fence_wire::channel::readable;
use fence_wire::coverage::Coverage;
use fence_wire::helper::SparedProcess;
use fence_wire::inspector::STEP_VARIABLE;
use nix::unistd::{Uid, User};
use procfs::process::Process;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

/// The units that are left out of the fence, since a cloud takes a machine for dead if its agent goes
/// silent. None of them acts for local users.
const AGENTS: [&str; 13] = [
    "amazon-ssm-agent.service",
    "chrony.service",
    "chronyd.service",
    "google-guest-agent-manager.service",
    "google-guest-agent.service",
    "google-osconfig-agent.service",
    "hosted-compute-agent.service",
    "hv-kvp-daemon.service",
    "runner-provisioner.service",
    "snap.amazon-ssm-agent.amazon-ssm-agent.service",
    "systemd-timesyncd.service",
    "waagent.service",
    "walinuxagent.service",
];
const MAX_PROCESSES: usize = 16;
const REMOVE_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Runner {
    /// The process that starts the steps: `Runner.Worker`.
    pub pid: u32,
    /// Its pidfd, which becomes readable when it exits.
    pub exit: OwnedFd,
    pub user: User,
    /// It, and its ancestors in its cgroup, each with its start time.
    pub processes: Vec<SparedProcess>,
    pub cgroup: PathBuf,
    /// The root of the cgroup hierarchy.
    pub root: PathBuf,
}

/// The cgroup of a job's steps. Dropping it moves them back.
pub(super) struct Steps {
    pub coverage: Coverage,
    pub cgroup: PathBuf,
    parent: PathBuf,
}

impl Runner {
    pub fn find(pid: u32) -> Result<Self> {
        let missing = || format!("the runner's process {pid} is not running");
        let id = Pid::from_raw(pid as i32).with_context(missing)?;
        let exit = pidfd_open(id, PidfdFlags::empty()).with_context(missing)?;
        let process = Process::new(pid as i32)?;
        let hierarchy = Hierarchy::find()?;
        let name = cgroup::of_process(Some(process.pid))?;
        let lineage = std::iter::successors(Some(process.stat()?), |stat| {
            Process::new(stat.ppid)
                .and_then(|parent| parent.stat())
                .ok()
        });
        let shares_cgroup = |pid| cgroup::of_process(Some(pid)).is_ok_and(|theirs| theirs == name);
        let own = lineage
            .take_while(|stat| shares_cgroup(stat.pid))
            .take(MAX_PROCESSES);
        let uid = Uid::from_raw(process.status()?.ruid);
        Ok(Self {
            pid,
            exit,
            user: User::from_uid(uid)?
                .with_context(|| format!("the runner's user {uid} has no account"))?,
            processes: own
                .map(|stat| SparedProcess {
                    pid: stat.pid as u32,
                    start_time: stat.starttime,
                })
                .collect(),
            cgroup: hierarchy.directory(&name).components().collect(),
            root: hierarchy.mount_point,
        })
    }

    pub fn has_exited(&self) -> bool {
        readable([self.exit.as_fd()], Some(Duration::ZERO))[0]
    }

    /// Moves the runner's process to a new cgroup, in which every later step then starts.
    pub fn separate_steps(&self) -> Result<Steps> {
        let mut except = agents_in(&self.root);
        except.retain(|agent| *agent != self.cgroup);
        // Leave the runner's cgroup out only if root owns it. A step could move itself into any other.
        if self.cgroup != self.root && self.cgroup.join("cgroup.procs").metadata()?.uid() == 0 {
            except.push(self.cgroup.clone());
        }
        let cgroup = self.cgroup.join(format!("steps-{}", self.pid));
        fs::create_dir(&cgroup)
            .with_context(|| format!("cannot make the cgroup {}", cgroup.display()))?;
        let steps = Steps {
            coverage: Coverage::of_host(self.root.clone(), except).with_target(cgroup.clone()),
            cgroup,
            parent: self.cgroup.clone(),
        };
        join(&steps.cgroup, self.pid as i32)
            .context("cannot move the runner to a cgroup of its own")?;
        // Fence what earlier steps left running too, or later steps could have it act for them.
        let left = cgroup::members(&self.cgroup).into_iter();
        for pid in left.filter(|&pid| variable_of(pid, STEP_VARIABLE).is_some()) {
            let _ = join(&steps.cgroup, pid);
        }
        Ok(steps)
    }
}

impl Steps {
    pub fn kill(&self) {
        let _ = fs::write(self.cgroup.join("cgroup.kill"), "1");
    }
}

impl Drop for Steps {
    fn drop(&mut self) {
        let deadline = Instant::now() + REMOVE_TIMEOUT;
        while self.cgroup.exists() && Instant::now() < deadline {
            for pid in cgroup::processes(&self.cgroup) {
                let _ = join(&self.parent, pid);
            }
            let subtree = cgroup::subtree(&self.cgroup);
            let removed = subtree.iter().try_for_each(fs::remove_dir);
            if removed.is_err() {
                std::thread::sleep(Duration::from_millis(20));
            }
        }
    }
}

/// Searches only slices, since an earlier step may have named the cgroups below a unit as it liked.
fn agents_in(slice: &Path) -> Vec<PathBuf> {
    let mut agents = Vec::new();
    for entry in fs::read_dir(slice).into_iter().flatten().flatten() {
        let path = entry.path();
        if path.extension().is_some_and(|it| it == "slice") {
            agents.extend(agents_in(&path));
        } else if AGENTS.iter().any(|agent| path.ends_with(agent)) {
            agents.push(path);
        }
    }
    agents.sort();
    agents
}

fn join(cgroup: &Path, pid: i32) -> std::io::Result<()> {
    fs::write(cgroup.join("cgroup.procs"), pid.to_string())
}

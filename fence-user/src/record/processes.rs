//! What each process of the job was running at a given moment, and who started it.

use std::collections::HashMap;
use std::fs;
use std::sync::Arc;

use fence_common::coverage::CgroupId;
use fence_common::table::ProcessStamp;
use fence_core::receipt::{Actor, CommandLine, ExecId};

use super::steps::Steps;

const MAX_PARENTS: usize = 16;
/// How many commands are kept per process: a socket's events can arrive after a later exec.
const MAX_HISTORY: usize = 4;
/// Events can also arrive after a process exits, so this many of the newest are always kept.
const ALWAYS_KEPT: usize = 1024;

struct Phase {
    since: u64,
    actor: Arc<Actor>,
    /// Whether the command is still that of the parent.
    forked: bool,
}

#[derive(Default)]
pub struct Processes {
    /// Oldest first.
    phases: HashMap<u32, Vec<Phase>>,
    /// The monitor of each running `fence exec`, and its forks that have executed nothing.
    monitors: HashMap<u32, ExecId>,
    sweep_at: usize,
    pub steps: Option<Steps>,
}

impl Processes {
    /// Counts the later descendants of `monitor` as processes of `exec`.
    pub fn follow(&mut self, monitor: u32, exec: ExecId) {
        self.monitors.insert(monitor, exec);
    }

    pub fn unfollow(&mut self, exec: ExecId) {
        self.monitors.retain(|_, known| *known != exec);
    }

    pub fn forked(&mut self, child: ProcessStamp, parent: u32) {
        if let Some(steps) = &mut self.steps {
            steps.forked(child.pid, parent);
        }
        match self.monitors.get(&parent) {
            Some(&exec) => self.monitors.insert(child.pid, exec),
            None => self.monitors.remove(&child.pid),
        };
        let Some(parent) = self.phase(ProcessStamp {
            pid: parent,
            ..child
        }) else {
            self.phases.remove(&child.pid);
            return;
        };
        let (step, exec) = (parent.actor.step.clone(), parent.actor.exec);
        let (command, parents) = (parent.actor.command.clone(), parent.actor.parents.clone());
        self.push(
            child,
            Actor {
                pid: child.pid,
                cgroup: child.cgroup,
                step,
                exec,
                command,
                parents,
            },
            true,
        );
    }

    /// Each of `arguments` ends in a NUL. `truncated` means that there were more.
    pub fn executed(&mut self, who: ProcessStamp, arguments: &[u8], truncated: bool) {
        let inherited = self.phase(who).and_then(|before| before.actor.step.clone());
        let step = (self.steps.as_mut()).and_then(|steps| steps.executed(who.pid, inherited));
        let exec = (self.monitors.remove(&who.pid)).or_else(|| self.phase(who)?.actor.exec);
        let parents = self.phase(who).map_or_else(Vec::new, |before| {
            let starter = before.forked.then(|| before.actor.command.clone());
            before
                .actor
                .parents
                .iter()
                .cloned()
                .chain(starter)
                .collect()
        });
        self.push(
            who,
            Actor {
                pid: who.pid,
                cgroup: who.cgroup,
                step,
                exec,
                command: command_line(arguments, truncated),
                parents,
            },
            false,
        );
    }

    /// Learns about a process that was not seen to start, and its parents, from `/proc`.
    pub fn adopt(&mut self, pid: u32) -> Arc<Actor> {
        let command = |pid| {
            fs::read(format!("/proc/{pid}/cmdline"))
                .ok()
                .map(|bytes| command_line(&bytes, false))
        };
        let parent = |&pid: &i32| {
            Some(procfs::process::Process::new(pid).ok()?.stat().ok()?.ppid).filter(|&pid| pid > 1)
        };
        let ancestors = std::iter::successors(parent(&(pid as i32)), parent).take(MAX_PARENTS + 1);
        let mut parents: Vec<_> = ancestors.filter_map(command).collect();
        parents.reverse();
        let command = command(pid as i32).unwrap_or_else(|| command_line(b"", true));
        self.push(
            ProcessStamp {
                pid,
                ..ProcessStamp::default()
            },
            Actor {
                pid,
                cgroup: CgroupId::default(),
                step: None,
                exec: None,
                command,
                parents,
            },
            false,
        )
    }

    pub fn actor(&mut self, who: ProcessStamp) -> Arc<Actor> {
        let known = self.phase(who).map(|phase| Arc::clone(&phase.actor));
        let mut actor = known.unwrap_or_else(|| self.adopt(who.pid));
        // A process can change its cgroup without an exec.
        if actor.cgroup != who.cgroup {
            Arc::make_mut(&mut actor).cgroup = who.cgroup;
        }
        if let Some(steps) = self.steps.as_ref().filter(|_| actor.step.is_none()) {
            Arc::make_mut(&mut actor).step = steps.current();
        }
        actor
    }

    fn phase(&self, who: ProcessStamp) -> Option<&Phase> {
        let phases = self.phases.get(&who.pid)?;
        phases
            .iter()
            .rfind(|phase| phase.since <= who.time)
            .or(phases.first())
    }

    fn push(&mut self, who: ProcessStamp, mut actor: Actor, forked: bool) -> Arc<Actor> {
        if actor.parents.len() > MAX_PARENTS {
            // Keep the outermost parent, which identifies the job, and mark the gap after it.
            actor
                .parents
                .splice(1..3, [CommandLine::new([""; 0], true)]);
        }
        if self.phases.len() > self.sweep_at.max(2 * ALWAYS_KEPT) {
            self.sweep();
        }
        let actor = Arc::new(actor);
        let phases = self.phases.entry(who.pid).or_default();
        if phases.len() == MAX_HISTORY {
            phases.remove(0);
        }
        phases.push(Phase {
            since: who.time,
            actor: Arc::clone(&actor),
            forked,
        });
        actor
    }

    fn sweep(&mut self) {
        let latest = |phases: &Vec<Phase>| phases.last().map_or(0, |phase| phase.since);
        let mut times: Vec<_> = self.phases.values().map(latest).collect();
        let old = times.len() - ALWAYS_KEPT;
        let recent = *times.select_nth_unstable(old).1;
        let is_alive =
            |pid: u32| nix::unistd::getpgid(Some(nix::unistd::Pid::from_raw(pid as i32))).is_ok();
        self.phases
            .retain(|&pid, phases| latest(phases) >= recent.max(1) || is_alive(pid));
        self.sweep_at = 2 * self.phases.len();
    }
}

fn command_line(arguments: &[u8], truncated: bool) -> CommandLine {
    let words = arguments.split_inclusive(|&byte| byte == 0);
    CommandLine::new(
        words.map(|word| word.strip_suffix(&[0]).unwrap_or(word)),
        truncated,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(pid: u32, time: u64) -> ProcessStamp {
        ProcessStamp {
            pid,
            time,
            ..ProcessStamp::default()
        }
    }

    fn chain(actor: &Actor) -> String {
        let commands = actor.parents.iter().chain([&actor.command]);
        commands
            .map(|command| command.args().join(" "))
            .collect::<Vec<_>>()
            .join(" > ")
    }

    #[test]
    fn a_process_is_named_as_it_was_at_the_time() {
        let mut processes = Processes::default();
        processes.executed(at(2, 1), b"agent\0", false);
        processes.forked(at(3, 2), 2);
        processes.executed(at(3, 4), b"env\0npm\0", false);
        processes.executed(at(3, 6), b"npm\0install\0", false);
        processes.forked(at(4, 8), 3);
        processes.executed(at(4, 9), b"node\0x.js\0", false);
        assert_eq!(chain(&processes.actor(at(3, 3))), "agent");
        assert_eq!(chain(&processes.actor(at(3, 5))), "agent > env npm");
        assert_eq!(
            chain(&processes.actor(at(4, 10))),
            "agent > npm install > node x.js"
        );
    }
}

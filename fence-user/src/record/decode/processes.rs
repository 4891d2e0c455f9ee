//! What each process of the job was running at a given moment, and who started it.

use std::collections::HashMap;
use std::fs;
use std::sync::Arc;

use fence_common::table::ProcessStamp;
use fence_core::receipt::{Actor, CommandLine, ExecId, caps};

use super::steps::Steps;

/// How many commands are kept per process: a socket's events can arrive after a later exec.
const MAX_HISTORY: usize = 4;
/// Events can also arrive after a process exits, so this many of the newest are always kept.
const ALWAYS_KEPT: usize = 1024;

/// What a process ran from a fork or an exec until its next exec.
struct Phase {
    since: u64,
    actor: Arc<Actor>,
    began_by: Beginning,
}

#[derive(Clone, Copy, PartialEq)]
enum Beginning {
    /// The command is still that of the parent.
    Fork,
    Exec,
}

/// A process's arguments as the kernel keeps them: each ends in a NUL.
#[derive(Clone, Copy)]
pub struct Arguments<'a> {
    pub bytes: &'a [u8],
    is_truncated: bool,
}

impl<'a> Arguments<'a> {
    pub fn whole(bytes: &'a [u8]) -> Self {
        Self {
            bytes,
            is_truncated: false,
        }
    }

    /// The process has more arguments than these.
    pub fn start(bytes: &'a [u8]) -> Self {
        Self {
            bytes,
            is_truncated: true,
        }
    }

    fn command_line(self) -> CommandLine {
        let words = self.bytes.split_inclusive(|&byte| byte == 0);
        let words = words.map(|word| word.strip_suffix(&[0]).unwrap_or(word));
        if self.is_truncated {
            CommandLine::truncated(words)
        } else {
            CommandLine::whole(words)
        }
    }
}

#[derive(Default)]
pub struct Processes {
    /// Oldest first.
    phases: HashMap<u32, Vec<Phase>>,
    /// The monitor of each running `fence exec`, and its forks that have executed nothing.
    monitors: HashMap<u32, ExecId>,
    /// How many processes there may be before the next sweep.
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
        if let Some(&exec) = self.monitors.get(&parent) {
            self.monitors.insert(child.pid, exec);
        } else {
            self.monitors.remove(&child.pid);
        }
        let Some(parent) = self.phase(ProcessStamp {
            pid: parent,
            ..child
        }) else {
            self.phases.remove(&child.pid);
            return;
        };
        let actor = Actor {
            pid: child.pid,
            cgroup: child.cgroup,
            ..Actor::clone(&parent.actor)
        };
        self.push(actor, child.time, Beginning::Fork);
    }

    pub fn executed(&mut self, who: ProcessStamp, arguments: Arguments) {
        let mut actor = Actor::new(who.pid, arguments.command_line());
        actor.cgroup = who.cgroup;
        if let Some(before) = self.phase(who) {
            actor.step.clone_from(&before.actor.step);
            actor.exec = before.actor.exec;
            actor.parents.clone_from(&before.actor.parents);
            // A program that replaces itself, as `env` does, is not listed as its own parent.
            if before.began_by == Beginning::Fork {
                actor.parents.push(before.actor.command.clone());
            }
        }
        actor.step = match &mut self.steps {
            Some(steps) => steps.executed(who.pid, actor.step),
            None => None,
        };
        if let Some(exec) = self.monitors.remove(&who.pid) {
            actor.exec = Some(exec);
        }
        self.push(actor, who.time, Beginning::Exec);
    }

    /// Learns about a process that was not seen to start, and its parents, from `/proc`.
    pub fn adopt(&mut self, pid: u32) -> Arc<Actor> {
        let command = command_of(pid as i32).unwrap_or_else(CommandLine::left_out);
        let mut actor = Actor::new(pid, command);
        let ancestors = std::iter::successors(parent_of(pid as i32), |&pid| parent_of(pid));
        actor.parents = ancestors
            .take(caps::PARENTS + 1)
            .filter_map(command_of)
            .collect();
        actor.parents.reverse();
        self.push(actor, 0, Beginning::Exec)
    }

    /// The process `who`, as it was at that time.
    pub fn actor(&mut self, who: ProcessStamp) -> Arc<Actor> {
        let known = self.phase(who).map(|phase| Arc::clone(&phase.actor));
        let mut actor = known.unwrap_or_else(|| self.adopt(who.pid));
        // A process can change its cgroup without an exec.
        if actor.cgroup != who.cgroup {
            Arc::make_mut(&mut actor).cgroup = who.cgroup;
        }
        if let Some(steps) = &self.steps
            && actor.step.is_none()
        {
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

    fn push(&mut self, mut actor: Actor, since: u64, began_by: Beginning) -> Arc<Actor> {
        if actor.parents.len() > caps::PARENTS {
            // Keep the outermost parent, which identifies the job, and mark the gap after it.
            actor.parents.splice(1..3, [CommandLine::left_out()]);
        }
        if self.phases.len() > self.sweep_at.max(2 * ALWAYS_KEPT) {
            self.sweep();
        }
        let actor = Arc::new(actor);
        let phases = self.phases.entry(actor.pid).or_default();
        if phases.len() == MAX_HISTORY {
            phases.remove(0);
        }
        phases.push(Phase {
            since,
            actor: Arc::clone(&actor),
            began_by,
        });
        actor
    }

    /// Forgets the processes that have exited, but for the newest.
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

fn command_of(pid: i32) -> Option<CommandLine> {
    let bytes = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
    Some(Arguments::whole(&bytes).command_line())
}

/// Leaves out PID 1, which is every process's ancestor.
fn parent_of(pid: i32) -> Option<i32> {
    let parent = procfs::process::Process::new(pid).ok()?.stat().ok()?.ppid;
    (parent > 1).then_some(parent)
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
        processes.executed(at(2, 1), Arguments::whole(b"agent\0"));
        processes.forked(at(3, 2), 2);
        processes.executed(at(3, 4), Arguments::whole(b"env\0npm\0"));
        processes.executed(at(3, 6), Arguments::whole(b"npm\0install\0"));
        processes.forked(at(4, 8), 3);
        processes.executed(at(4, 9), Arguments::whole(b"node\0x.js\0"));
        assert_eq!(chain(&processes.actor(at(3, 3))), "agent");
        assert_eq!(chain(&processes.actor(at(3, 5))), "agent > env npm");
        assert_eq!(
            chain(&processes.actor(at(4, 10))),
            "agent > npm install > node x.js"
        );
    }
}

//! Runs the command of a prepared jail, and closes its record.

use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;

use anyhow::Result;
use fence_common::event::ProcessStamp;
use tokio::task::spawn_local;

use super::common::{Outcome, warn};
use super::control::{self, Listing};
use super::fence::{Fence, run_tasks};
use super::gate::Gate;
use super::job::Job;
use super::limits;
use super::prepare::{Built, Prepared};
use super::reload::Source;
use crate::proxy::Proxy;
use crate::readiness::Watch;
use crate::receipt::{CommandLine, Dns, Exit, Recorder, printable};
use crate::service::Manager;
use crate::terminal::Pty;
use fence_helper::{cgroup, protocol};

/// More than a socket can have waiting.
const LAST_NOTIFICATIONS: usize = 1024;

impl Prepared {
    pub fn run(self) -> Result<Outcome> {
        let Self {
            id,
            options,
            command,
            context,
            loaded,
            proxy,
            outputs,
            inherited,
            inheritance,
            built,
            helper,
        } = self;
        let Built {
            init,
            kernel,
            rules,
            ring,
            mut stub,
            mirror,
            mut limits,
            watch,
            host,
            listed_sockets,
            notify,
            pty,
            ..
        } = built;
        let mut outputs = outputs.unwrap_or_default();
        outputs.mirror_to(mirror);
        if outputs.inherited().iter().any(|&number| number < 3) {
            limits.push(limits::record_on_stream());
        }
        let line = CommandLine::new(command.iter().map(|word| word.as_bytes()), false);
        let listing = Listing::new(
            &id,
            options.audit,
            line.args().join(" "),
            kernel.cgroup.clone().into(),
        )?;
        let hooks = limits
            .iter()
            .find(|limit| limit.id == limits::SECURITY_HOOKS);
        let hooks = hooks.map(|limit| limit.text.clone());
        let mut start = options.start(&id, line, &loaded, limits);
        if proxy.is_chained() {
            start.dns = Dns::Upstream;
        }
        let pty = pty.map(Pty::relay).transpose()?;
        let mut recorder = Recorder::start(start, outputs)?;
        inherited
            .closed
            .iter()
            .chain(&watch.notices)
            .chain(&hooks)
            .for_each(|notice| recorder.notice(notice));
        let source = Source::new(options.request, context, &loaded);
        let fence = Fence::new(rules, ring, recorder, host, helper.watch()?);
        fence.peek(|log| log.init_pid = kernel.init.map(|pid| pid as u32));

        let ending = run_tasks(async {
            fence.serve(&mut stub)?;
            spawn_local(listed_sockets.follow(Rc::clone(&fence)));
            let notifications = notify.zip(Manager::find()).map(Rc::new);
            if let Some(notifications) = notifications.clone() {
                let watch = Watch::new(&notifications.0)?;
                spawn_local(async move {
                    let (socket, manager) = &*notifications;
                    while watch.read(|| manager.relay_one(socket)).await.is_ok() {}
                });
            }
            let gate = Gate::new(&fence, proxy.company.clone());
            let listeners = stub.proxy.extract_if(.., |_| proxy.is_served()).collect();
            let proxy = Proxy::serve(listeners, gate)?;
            control::serve(listing, &fence, source.clone())?;
            let mut job = Job::start(init, kernel.init, inheritance, pty.as_ref())?;
            // `fence doctor` has no command, and still has its findings to print.
            if !command.is_empty() {
                inherited.release()?;
            }
            let ending = job.wait().await?;
            if ending.left_others {
                note_leftovers(&fence, &kernel);
            }
            drop(job);
            if let Some((socket, manager)) = notifications.as_deref() {
                // A command may say that it is ready, or why it failed, just before it exits.
                (0..LAST_NOTIFICATIONS).find(|_| manager.relay_one(socket).is_err());
            }
            proxy.flush().await;
            fence.hear_last_lookups().await;
            Ok(ending)
        });
        // Only once every process is gone is there nothing more to record.
        let cleaned = helper.finish(&protocol::Request::Finish);
        source.note_replaced_files(&fence);
        fence.record(|log| watch.finish(&mut log.recorder));
        let exit = ending
            .as_ref()
            .map_or(Exit::Code(crate::cli::FAILURE), |ending| ending.exit);
        let (mut finished, denied) = fence.finish(exit)?;
        let problem = cleaned
            .err()
            .map(|error| format!("cannot clean up: {error:#}"));
        finished.problems.extend(problem);
        if let Some(errno) = ending?.errno {
            let cause = if errno == libc::ENOENT {
                "command not found"
            } else {
                nix::errno::Errno::from_raw(errno).desc()
            };
            warn(&format!(
                "{}: {cause}",
                printable(&command[0].to_string_lossy())
            ));
        }
        Ok(Outcome {
            exit,
            finished,
            denied,
        })
    }
}

/// Records the processes that have outlived the command, and are about to be ended.
fn note_leftovers(fence: &Fence, kernel: &protocol::Loaded) {
    for pid in cgroup::processes(kernel.cgroup.as_ref())
        .into_iter()
        .filter(|&pid| Some(pid) != kernel.init)
    {
        let actor = fence.actor(ProcessStamp {
            pid: pid as u32,
            time: u64::MAX,
            zero: 0,
        });
        fence.record(|log| log.recorder.ended_process(actor.pid, actor.command.clone()));
    }
}

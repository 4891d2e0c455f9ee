//! Runs the command of a prepared jail, and closes its record.

use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;

use anyhow::Result;
use fence_common::table::ProcessStamp;
use fence_core::printable::printable;
use fence_core::receipt::{CommandLine, Dns, Exit, limits};
use fence_helper::cgroup;
use fence_helper::coverage::Coverage;
use fence_helper::protocol;
use tokio::task::spawn_local;

use super::fence::Fence;
use super::file_reader::FileReader;
use super::limits::SECURITY_HOOKS;
use super::options::{FAILURE, Outcome};
use super::prepare::Prepared;
use super::proxy_policy::Router;
use super::unprivileged::Unprivileged;
use crate::control::Description;
use crate::gateway::Gateway;
use crate::jail::Job;
use crate::os::readiness::Readiness;
use crate::os::runtime::run_tasks;
use crate::os::service::Manager;
use crate::os::streams::warn;
use crate::proxy::Proxy;
use crate::record::Recorder;
use crate::terminal::Pty;
use crate::workspace::{Keeper, ListedSockets};

/// More notifications than a socket can have queued.
const LAST_NOTIFICATIONS: usize = 1024;

impl Prepared {
    pub fn run(self) -> Result<Outcome> {
        // Declared first so that it is dropped last: dropping it waits for the jail to exit.
        let keeper = self.keeper;
        let helper = self.helper;
        let Self {
            options,
            command,
            proxy,
            mut outputs,
            jail,
            kernel,
            mut stub,
            mut limits,
            inherited,
            ..
        } = self;
        let Unprivileged {
            reader,
            opener,
            sockets,
        } = self.unprivileged;
        outputs.mirror_to(jail.events);
        if outputs.inherited().iter().any(|&number| number < 3) {
            limits.push(limits::record_on_stream());
        }
        let line = CommandLine::new(command.iter().map(|word| word.as_bytes()), false);
        let description = Description {
            audit: options.audit,
            attached: false,
            subject: line.args().join(" "),
        };
        let hooks = limits.iter().find(|limit| limit.id == SECURITY_HOOKS);
        let hooks = hooks.map(|limit| limit.text.clone());
        let mut start = options.start(&self.id, line, &self.loaded, limits);
        if proxy.is_chained() {
            start.dns = Dns::Upstream;
        }
        let pty = self.pty.map(Pty::relay).transpose()?;
        let mut recorder = Recorder::start(start, outputs)?;
        for notice in inherited.closed.iter().chain(&self.notices).chain(&hooks) {
            recorder.notice(notice);
        }
        let fence = Fence::new(self.installed, recorder, helper.watch()?, kernel.init);

        let ending = run_tasks(async {
            fence.serve(&mut stub)?;
            if let Some(asker) = self.asker {
                fence.serve_questions(asker, self.id.to_string());
            }
            self.trace
                .iter()
                .try_for_each(|trace| trace.follow(&fence))?;
            spawn_local(follow_sockets(sockets, Rc::clone(&fence)));
            let notifications = jail.notify.zip(self.manager).map(Rc::new);
            notifications.clone().map(relay_notifications).transpose()?;
            let listeners = stub.proxy.extract_if(.., |_| proxy.is_served()).collect();
            let serve = |routes| {
                let router = Router::new(&fence, proxy.upstreams.clone());
                Gateway::serve(routes, std::mem::take(&mut stub.routes), Rc::new(router))
            };
            let gateway = self.routes.map(serve).transpose()?;
            let proxy = Proxy::serve(listeners, Router::new(&fence, proxy.upstreams.clone()))?;
            fence.serve_control(
                self.listener,
                Coverage::of_targets(kernel.cgroup.clone().into(), Vec::new()),
                description,
                &reader,
            )?;
            let mut job = Job::start(jail.init, kernel.init, self.inheritance, pty.as_ref())?;
            // `fence doctor` has no command, and needs its standard output to print its findings.
            if !command.is_empty() {
                inherited.release()?;
            }
            let ending = job.wait().await?;
            if ending.left_others {
                record_leftovers(&fence, &kernel);
            }
            drop(job);
            if let Some((socket, manager)) = notifications.as_deref() {
                // A command may say that it is ready, or why it failed, just before it exits.
                (0..LAST_NOTIFICATIONS).find(|_| manager.relay_one(socket).is_err());
            }
            fence.close_questions();
            proxy.flush().await;
            if let Some(gateway) = gateway {
                gateway.flush().await;
            }
            fence.read_last_lookups().await;
            Ok(ending)
        });
        // End every process before closing the record, so that no event is missed.
        let cleaned = helper.finish(&protocol::Request::Finish);
        self.trace.iter().for_each(|trace| trace.drain(&fence));
        let checked = record_changed_files(&fence, &reader, &keeper);
        let exit = (ending.as_ref()).map_or(Exit::Code(FAILURE), |ending| ending.exit);
        let (mut finished, denied) = fence.finish(exit)?;
        let checked = checked.map(|lines| finished.problems.extend(lines));
        for (step, outcome) in [
            ("clean up", cleaned),
            ("check the protected paths", checked),
        ] {
            (finished.problems).extend(
                outcome
                    .err()
                    .map(|error| format!("cannot {step}: {error:#}")),
            );
        }
        if let Some(errno) = ending?.errno {
            let cause = match errno {
                libc::ENOENT => "command not found",
                _ => nix::errno::Errno::from_raw(errno).desc(),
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
            opener,
        })
    }
}

async fn follow_sockets(sockets: ListedSockets, fence: Rc<Fence>) {
    if let Err(error) = sockets.follow(&fence.helper).await {
        fence.record(|log| log.recorder.notice(&format!("{error:#}")));
    }
}

fn relay_notifications(notifications: Rc<(OwnedFd, Manager)>) -> Result<()> {
    let watch = Readiness::new(&notifications.0)?;
    spawn_local(async move {
        let (socket, manager) = &*notifications;
        while watch.read(|| manager.relay_one(socket)).await.is_ok() {}
    });
    Ok(())
}

/// Returns the keeper's lines for the user.
fn record_changed_files(
    fence: &Fence,
    reader: &FileReader,
    keeper: &Keeper,
) -> Result<Vec<String>> {
    let (changed, replaced) = (keeper.finish()?, reader.replaced()?);
    fence.record(|log| {
        for file in replaced {
            log.recorder.announce(limits::replaced(file.as_ref()));
        }
        for path in changed.paths {
            log.recorder.protected_path_changed(path.as_ref());
        }
        changed
            .limits
            .into_iter()
            .for_each(|limit| log.recorder.announce(limit));
    });
    Ok(changed.lines)
}

/// Records the processes that have outlived the command, and are about to be ended.
fn record_leftovers(fence: &Fence, kernel: &protocol::Loaded) {
    for pid in cgroup::processes(kernel.cgroup.as_ref())
        .into_iter()
        .filter(|&pid| Some(pid) != kernel.init)
    {
        let actor = fence.actor(ProcessStamp {
            pid: pid as u32,
            time: u64::MAX,
            ..ProcessStamp::default()
        });
        fence.record(|log| log.recorder.ended_process(actor.pid, actor.command.clone()));
    }
}

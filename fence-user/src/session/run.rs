//! Runs the commands of a prepared jail, and closes its record.

use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;

use anyhow::Result;
use fence_common::table::ProcessStamp;
use fence_core::receipt::{CommandLine, Dns, Exit, limits};
use fence_sys::cgroup;
use fence_wire::helper as protocol;
use tokio::task::spawn_local;

use super::control::Description;
use super::fence::Fence;
use super::file_reader::FileReader;
use super::options::{FAILURE, Outcome};
use super::prepare::Prepared;
use super::proxy_policy::Router;
use super::socket_gaps;
use super::unprivileged::Unprivileged;
use super::workload::Claimed;
use crate::net::proxy::Proxy;
use crate::net::routes::Gateway;
use crate::os::readiness::Readiness;
use crate::os::runtime::run_tasks;
use crate::os::service::Manager;
use crate::record::{Recorder, Start};
use crate::sandbox::jail::{Ending, Job, Parent, is_own_process};
use crate::sandbox::workspace::{Keeper, ListedSockets};
use crate::terminal::Pty;

/// More notifications than a socket can have queued.
const LAST_NOTIFICATIONS: usize = 1024;

impl Prepared {
    pub fn run(self) -> Result<Outcome> {
        // Declared first so that it is dropped last: dropping it waits for the jail to exit.
        let keeper = self.keeper;
        let helper = self.helper;
        let Self {
            options,
            mut workload,
            adapter,
            mut outputs,
            jail,
            kernel,
            mut stub,
            mut limits,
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
        let (words, sharing) = match &workload {
            Claimed::Command { words, .. } => (words.clone(), None),
            Claimed::Shared(shared) => {
                (vec!["fence".into(), "start".into()], Some(&shared.sharing))
            }
        };
        let name = sharing.and_then(|sharing| Some(sharing.name.as_ref()?.to_string()));
        let stop_requests = sharing.map(|sharing| Rc::clone(&sharing.stop_requests));
        let flag = name
            .iter()
            .flat_map(|name| [&b"--name"[..], name.as_bytes()]);
        let line = CommandLine::new(words.iter().map(|word| word.as_bytes()).chain(flag), false);
        let description = Description {
            audit: options.audit,
            attached: false,
            subject: line.args().join(" "),
        };
        let open_sockets = socket_gaps::warnings(&limits);
        let mut start = Start {
            name,
            credentials: self.credentials,
            ..options.start(&self.id, line, &adapter.loaded, limits)
        };
        if adapter.proxy.is_chained() {
            start.dns = Dns::Upstream;
        }
        let (pty, closed) = match &mut workload {
            Claimed::Command { caller, .. } => (caller.pty.take(), &caller.inherited.closed[..]),
            Claimed::Shared(_) => (None, &[][..]),
        };
        let pty = pty.map(Pty::relay).transpose()?;
        let mut recorder = Recorder::start(start, outputs)?;
        for notice in closed.iter().chain(&self.notices).chain(&open_sockets) {
            recorder.notice(notice);
        }
        let fence = Fence::new(
            self.installed,
            recorder,
            helper.watch()?,
            kernel.init,
            stop_requests,
        );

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
            let proxy = &adapter.proxy;
            let listeners = stub.proxy.extract_if(.., |_| proxy.is_served()).collect();
            let serve = |routes| {
                let router = Router::new(&fence, proxy.upstreams.clone());
                Gateway::serve(routes, std::mem::take(&mut stub.routes), Rc::new(router))
            };
            let gateway = adapter.routes.as_ref().map(serve).transpose()?;
            let proxy = Proxy::serve(listeners, Router::new(&fence, proxy.upstreams.clone()))?;
            fence.serve_control(self.listener, Rc::clone(&self.gate), description, &reader)?;
            let ending = match workload {
                Claimed::Command { words, caller } => {
                    let mut job = Job::start(
                        jail.init,
                        Parent::Init(kernel.init),
                        caller.signals,
                        pty.as_ref(),
                    )?;
                    // `fence doctor` has no command, and needs its standard output to print its findings.
                    if !words.is_empty() {
                        caller.inherited.release()?;
                    }
                    let ending = job.wait().await?;
                    if ending.left_others {
                        record_leftovers(&fence, &kernel);
                    }
                    ending
                }
                Claimed::Shared(shared) => {
                    let parts = (adapter, self.trace.clone());
                    let executor = shared
                        .serve(self.id, &fence, self.gate, parts, jail.init)
                        .await?;
                    record_leftovers(&fence, &kernel);
                    executor.terminate().await?;
                    Ending::STOPPED
                }
            };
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
        ending?.explain(&words);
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
        .filter(|&pid| !is_own_process(pid))
    {
        let actor = fence.actor(ProcessStamp {
            pid: pid as u32,
            time: u64::MAX,
            ..ProcessStamp::default()
        });
        fence.record(|log| log.recorder.ended_process(actor.pid, actor.command.clone()));
    }
}

//! Gives the helper its task, and waits for it to set up and to clean up.

use std::cell::Cell;
use std::io::ErrorKind;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::Child;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use fence_sys::identity::Identity;
use fence_wire::channel::{self, Receiver, Sender, readable};
use fence_wire::confinement;
use fence_wire::helper::{
    Attach, Attachment, Control, Hello, Job, Loaded, LoadedAttachment, LoadedJob, LookupClient,
    OpenConnection, PROTOCOL, Task, ToHelper, VERSION,
};
use fence_wire::outcome::Outcome;
use nix::sys::signal::Signal;
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;
use rustix::process::{PidfdFlags, pidfd_open};
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::launch::{self, Connection};
use super::link::{Link, Verifier};
use crate::os::channel::AsyncChannel;
use crate::os::process_state::is_stopped;

/// How often to check on a helper that has not answered, and how long to wait in total.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);
/// How long to wait for a helper that has cleaned up to exit.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

/// The supervisor's handle to its helper. Dropping it ends the job, and waits for the clean-up.
pub struct Helper {
    first_socket: ToHelper,
    link: Link,
    ending: Receiver<Outcome>,
    pid: Pid,
    /// Whether the job can have this process's controlling terminal.
    pub shares_session: bool,
    starter: Option<Child>,
    /// Whether it has been found stopped or stuck, so that waiting again is of no use.
    is_given_up: Rc<Cell<bool>>,
    exit: Option<HelperExit>,
}

/// Dropping it waits for the helper to exit. That waits for the warden, which lasts as long as the keeper.
/// Drop the maps first, or the helper cannot keep them for the next job.
pub struct HelperExit {
    pidfd: OwnedFd,
    leaving: Sender<()>,
    is_given_up: Rc<Cell<bool>>,
}

/// A job whose programs the helper is loading.
pub struct PendingJob(Receiver<LoadedJob>);

/// An attachment whose programs are in force.
pub struct InForce {
    pub verifier: Verifier,
    /// Why containers can still open packet sockets, if refusing those was asked for and failed.
    pub packet_socket_failure: Option<String>,
    pub lookup_clients: Vec<LookupClient>,
    pub connections: Vec<OpenConnection>,
}

impl Helper {
    /// Forks a helper from this process, which is root, for a job that will run as `identity`.
    pub fn fork(identity: Identity) -> Result<Self> {
        Self::greet(launch::fork(identity)?)
    }

    /// Starts a helper for a user who is not root, and calls `meanwhile` while it waits for that.
    pub fn spawn(meanwhile: fn()) -> Result<Self> {
        Self::greet(launch::spawn(meanwhile)?)
    }

    fn greet(connection: Connection) -> Result<Self> {
        let hello = receive_hello(&connection.first_socket)?;
        let is_given_up = Rc::new(Cell::new(false));
        let pid = rustix::process::Pid::from_raw(hello.pid).context("the helper has no pid")?;
        let exit = HelperExit {
            pidfd: pidfd_open(pid, PidfdFlags::empty()).context("the helper ended at once")?,
            leaving: hello.leaving,
            is_given_up: Rc::clone(&is_given_up),
        };
        Ok(Self {
            first_socket: connection.first_socket,
            link: Link {
                control: hello.control,
                events: hello.events,
            },
            ending: hello.ending,
            pid: Pid::from_raw(hello.pid),
            shares_session: hello.shares_session,
            starter: connection.starter,
            is_given_up,
            exit: Some(exit),
        })
    }

    /// Has the helper make the cgroup, start the jail's first process and load the programs.
    pub fn start_job(&self, job: Job) -> Result<PendingJob> {
        let (answer, answered) = channel::one_way()?;
        self.assign(Task::Job { job, answer })?;
        Ok(PendingJob(answered))
    }

    /// Waits until the job's programs are attached.
    pub fn wait_for_job(&self, pending: PendingJob) -> Result<LoadedJob> {
        let job = self.wait_for_answer(&pending.0)?;
        log_costs(&job.programs);
        match &job.kept {
            Ok(kept) if kept.is_reusing => {
                tracing::debug!(target: "kernel", "reusing the programs of an earlier job")
            }
            Ok(_) => tracing::debug!(target: "kernel", "loaded new programs"),
            Err(why) => {
                tracing::debug!(target: "kernel", "loaded programs that cannot be kept: {why}")
            }
        }
        Ok(job)
    }

    /// Has the helper load the programs of `fence attach`, and waits for that.
    pub fn load_attachment(&self, attachment: Attachment) -> Result<LoadedAttachment> {
        let (answer, answered) = channel::one_way()?;
        self.assign(Task::Attachment { attachment, answer })?;
        let attachment = self.wait_for_answer(&answered)?;
        log_costs(&attachment.programs);
        Ok(attachment)
    }

    /// Has the helper attach what [`Self::load_attachment`] loaded. Fill the maps first.
    pub async fn attach(&self, loaded: Sender<Attach>, exempt: Vec<u64>) -> Result<InForce> {
        let (answer, answered) = channel::one_way()?;
        // If the helper has ended, `ending` says why.
        let _ = loaded.try_send(&Attach { exempt, answer });
        let Some(attached) = self.receive_later(answered).await? else {
            let ending = self.receive_later(self.ending.try_clone()?).await?;
            return Err(self.failure(ending));
        };
        Ok(InForce {
            verifier: Verifier(attached.verify.into()),
            packet_socket_failure: attached.packet_socket_failure,
            lookup_clients: attached.lookup_clients,
            connections: attached.connections,
        })
    }

    /// For the tasks of the runtime.
    pub fn link(&self) -> Result<Link> {
        Ok(Link {
            control: self.link.control.try_clone()?,
            events: self.link.events.try_clone()?,
        })
    }

    /// For a caller that drops the keeper after this value.
    pub fn take_exit(&mut self) -> Option<HelperExit> {
        self.exit.take()
    }

    /// Waits for sudo to exit, after which it no longer touches the terminal.
    pub fn reap_starter(&mut self) {
        if let Some(mut starter) = self.starter.take() {
            let _ = starter.wait();
        }
    }

    /// Ends the job and removes its cgroup, or detaches. Waits until that is done.
    pub fn finish(&self) -> Result<()> {
        let sent = self.link.control.try_send(&Control::Finish);
        // If the helper has ended or is stopped, this says so.
        self.leave()?;
        sent.context("cannot tell the helper to finish")
    }

    /// Like [`Self::finish`], but the programs of an enforcing `fence attach` stay attached.
    pub fn leave(&self) -> Result<()> {
        self.hang_up();
        match self.receive(&self.ending)? {
            Some(Ok(())) => Ok(()),
            ending => Err(self.failure(ending)),
        }
    }

    /// Takes the task by value, since this process must not keep the descriptors in it open.
    fn assign(&self, task: Task) -> Result<()> {
        self.first_socket
            .send(&task)
            .context("the helper has ended")
    }

    /// Shuts down every channel on which the helper may be waiting, whoever else holds a copy.
    fn hang_up(&self) {
        let _ = self.first_socket.stream().shutdown(Shutdown::Both);
        let _ = self.link.control.stream().shutdown(Shutdown::Both);
        let _ = self.link.events.stream().shutdown(Shutdown::Both);
    }

    fn wait_for_answer<T: DeserializeOwned>(&self, answered: &Receiver<T>) -> Result<T> {
        match self.receive(answered)? {
            Some(answer) => Ok(answer),
            None => Err(self.failure(self.receive(&self.ending)?)),
        }
    }

    /// `None` if the helper has closed the channel. Fails if it is stopped or takes too long.
    fn receive<T: DeserializeOwned>(&self, channel: &Receiver<T>) -> Result<Option<T>> {
        self.wait_until_readable(channel.as_fd())?;
        none_if_closed(channel.receive())
    }

    /// [`Self::receive`] for a task of the runtime.
    async fn receive_later<T: DeserializeOwned>(&self, channel: Receiver<T>) -> Result<Option<T>> {
        let channel = AsyncChannel::new(channel)?;
        let since = Instant::now();
        loop {
            match timeout(CHECK_INTERVAL, channel.receive()).await {
                Ok(received) => return none_if_closed(received),
                Err(_) => self.ensure_worth_waiting(since)?,
            }
        }
    }

    fn wait_until_readable(&self, channel: BorrowedFd) -> Result<()> {
        let since = Instant::now();
        while readable([channel], Some(CHECK_INTERVAL)) == [false] {
            self.ensure_worth_waiting(since)?;
        }
        Ok(())
    }

    fn ensure_worth_waiting(&self, since: Instant) -> Result<()> {
        let pid = self.pid;
        let problem = if is_stopped(pid.as_raw()) {
            format!("is stopped: let it finish with `sudo kill -CONT {pid}`")
        } else if since.elapsed() > ANSWER_TIMEOUT {
            format!("does not answer: end it with `sudo kill -KILL {pid}`")
        } else {
            return Ok(());
        };
        self.is_given_up.set(true);
        bail!("fence's root helper {problem}")
    }

    /// The error for a helper that has ended too soon. `ending` is its last message, if it sent one.
    fn failure(&self, ending: Option<Outcome>) -> anyhow::Error {
        if let Some(Err(why)) = ending {
            return anyhow!(why);
        }
        match waitid(
            Id::Pid(self.pid),
            WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT,
        ) {
            Ok(WaitStatus::Signaled(_, Signal::SIGSYS, _)) => {
                anyhow!(confinement::explain(&[confinement::SECCOMP]))
            }
            _ => anyhow!("the helper has ended, and the next run will clean up after it"),
        }
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        self.hang_up();
        self.reap_starter();
        if !self.is_given_up.get() {
            // A helper that is stopped is given up.
            let _ = self.wait_until_readable(self.ending.as_fd());
        }
    }
}

impl Drop for HelperExit {
    fn drop(&mut self) {
        let _ = self.leaving.stream().shutdown(Shutdown::Both);
        if !self.is_given_up.get() && readable([self.pidfd.as_fd()], Some(EXIT_TIMEOUT)) == [true] {
            // It is this process's child only if root started fence.
            let _ = waitid(Id::PIDFd(self.pidfd.as_fd()), WaitPidFlag::WEXITED);
        }
    }
}

fn receive_hello(first_socket: &ToHelper) -> Result<Hello> {
    const FIX: &str = "install `fence` and `fence-helper` from one release";
    let hello = match first_socket.receive() {
        Err(error) if error.kind() == ErrorKind::InvalidData => {
            bail!("the helper does not speak protocol {PROTOCOL}, which this fence does: {FIX}")
        }
        received => received.context("the helper ended at once")?,
    };
    ensure!(
        hello.protocol == PROTOCOL,
        "the helper speaks protocol {}, and this fence speaks {PROTOCOL}: {FIX}",
        hello.protocol
    );
    ensure!(
        hello.version == VERSION,
        "the helper is version {}, and fence is {VERSION}: {FIX}",
        hello.version
    );
    Ok(hello)
}

fn none_if_closed<T>(received: std::io::Result<T>) -> Result<Option<T>> {
    match received {
        Ok(message) => Ok(Some(message)),
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(None),
        Err(error) => Err(error).context("cannot read the helper's answer"),
    }
}

fn log_costs(programs: &Loaded) {
    for (name, cost) in &programs.verification_costs {
        tracing::debug!(target: "kernel", "verified {name} in {cost} instructions");
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;

    use serde::Serialize;

    use super::*;

    fn hello(protocol: u32) -> Hello {
        Hello {
            protocol,
            version: VERSION.into(),
            pid: 1,
            shares_session: true,
            control: channel::one_way().unwrap().0,
            events: channel::one_way().unwrap().1,
            ending: channel::one_way().unwrap().1,
            leaving: channel::one_way().unwrap().0,
        }
    }

    fn greeted_with(message: impl Serialize) -> Result<Hello> {
        let (helper, supervisor) = UnixStream::pair().unwrap();
        Sender::from(helper).send(&message).unwrap();
        receive_hello(&supervisor.into())
    }

    #[test]
    fn a_helper_of_another_protocol_is_refused_with_the_fix() {
        assert!(greeted_with(hello(PROTOCOL)).is_ok());

        let other = PROTOCOL + 1;
        let error = greeted_with(hello(other)).err().unwrap().to_string();
        assert!(
            error.contains(&format!("speaks protocol {other}")) && error.contains("one release")
        );

        let unreadable = serde_json::json!({ "Hello": { "version": "0.1.0" } });
        let error = greeted_with(unreadable).err().unwrap().to_string();
        assert!(error.contains("does not speak protocol") && error.contains("one release"));
    }
}

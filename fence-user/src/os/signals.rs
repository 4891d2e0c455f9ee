//! The signals that the supervisor reads instead of letting them take effect.

use anyhow::Result;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use super::readiness::Readiness;

const RELAYED: [Signal; 13] = [
    Signal::SIGABRT,
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
    Signal::SIGWINCH,
    Signal::SIGTSTP,
    Signal::SIGTTIN,
    Signal::SIGTTOU,
    Signal::SIGCONT,
];

pub struct Sender {
    pub pid: u32,
    pub uid: u32,
}

/// Signals that wait to be read instead of taking effect.
pub struct Signals(SignalFd, Readiness);

impl Signals {
    /// Blocks the relayed signals. Threads started later inherit the mask.
    pub fn block() -> Result<()> {
        // A file size limit meant for the command must not kill fence and lose the exit status.
        fence_sys::signal::ignore(libc::SIGXFSZ);
        Ok(SigSet::from_iter(RELAYED).thread_block()?)
    }

    pub fn watch() -> Result<Self> {
        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        let signals = SignalFd::with_flags(&SigSet::from_iter(RELAYED), flags)?;
        let watch = Readiness::new(&signals)?;
        Ok(Self(signals, watch))
    }

    /// Forgets `signal`, if it waits to be read.
    pub fn discard(signal: Signal) -> Result<()> {
        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        SignalFd::with_flags(&SigSet::from(signal), flags)?.read_signal()?;
        Ok(())
    }

    /// The next signal, and whether the kernel sent it, as it does for the terminal.
    pub async fn next(&self) -> Result<(Signal, bool)> {
        let (signal, sender) = self.next_with_sender().await?;
        Ok((signal, sender.is_none()))
    }

    /// The next signal, and the process that sent it, unless the kernel did.
    pub async fn next_with_sender(&self) -> Result<(Signal, Option<Sender>)> {
        let read = || {
            self.0
                .read_signal()?
                .ok_or(std::io::ErrorKind::WouldBlock.into())
        };
        let info = self.1.read(read).await?;
        let sender = (info.ssi_code != libc::SI_KERNEL).then_some(Sender {
            pid: info.ssi_pid,
            uid: info.ssi_uid,
        });
        Ok((Signal::try_from(info.ssi_signo as i32)?, sender))
    }
}

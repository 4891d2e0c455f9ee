//! A job on a pseudo-terminal, driven as a person at the keyboard would.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::fchown;
use std::path::PathBuf;
use std::process::Command;

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use crate::process::Capture;
use crate::{Account, Output, Running};

/// All that the terminal shows, echo included, counts as the job's standard output.
pub struct Terminal {
    master: File,
    pub job: Running,
}

impl Terminal {
    pub const CTRL_C: &str = "\x03";
    pub const CTRL_D: &str = "\x04";
    pub const CTRL_Z: &str = "\x1a";

    pub(crate) fn start(mut command: Command, user: Account, receipt: Option<PathBuf>) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(openpt(flags).expect("open a terminal"));
        unlockpt(&master).expect("unlock the terminal");
        set_size(&master, 24, 200);
        let device = ioctl_tiocgptpeer(&master, flags).expect("open the job's end");
        fchown(&device, Some(user.uid), None).expect("hand the terminal to its user");

        let copy = || device.try_clone().expect("copy a descriptor");
        command.stdin(copy()).stdout(copy()).stderr(copy());
        let mut job = Running::start(command, receipt);
        job.stdout = Capture::of(master.try_clone().expect("copy a descriptor"));
        Self { master, job }
    }

    pub fn press(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).expect("type");
    }

    pub fn type_line(&mut self, line: &str) {
        self.press(&format!("{line}\n"));
    }

    /// Waits for `text` on the screen, after whatever was last expected.
    #[track_caller]
    pub fn expect(&mut self, text: &str) {
        self.job.expect(text);
    }

    pub fn screen(&self) -> String {
        self.job.stdout.text()
    }

    pub fn signal(&self, signal: crate::Signal) {
        self.job.signal(signal);
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        set_size(&self.master, rows, columns);
    }

    pub fn is_raw(&self) -> bool {
        let modes = tcgetattr(&self.master).expect("read the terminal's modes");
        !modes.local_modes.contains(LocalModes::ICANON)
    }

    #[track_caller]
    pub fn wait(self) -> Output {
        self.job.wait()
    }
}

fn set_size(master: &File, rows: u16, columns: u16) {
    let size = Winsize {
        ws_row: rows,
        ws_col: columns,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    tcsetwinsize(master, size).expect("resize the terminal");
}

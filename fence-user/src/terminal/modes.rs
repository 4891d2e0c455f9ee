//! A terminal's modes.

use std::fs::File;
use std::io;

use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};

use super::controlling;

/// The modes of the controlling terminal, from before fence changed them.
pub struct SavedModes(Termios);

impl SavedModes {
    /// `None` if there is no terminal.
    pub fn read() -> Option<Self> {
        tcgetattr(controlling::open()?).ok().map(Self)
    }

    /// Puts them back if a pty's relay has left the terminal raw, unless the shell has it again.
    pub fn restore(&self) {
        let mut raw = self.0.clone();
        raw.make_raw();
        if controlling::is_in_foreground()
            && let Some(terminal) = controlling::open()
            && tcgetattr(&terminal).is_ok_and(|now| now.local_modes == raw.local_modes)
        {
            let _ = set(&terminal, &self.0);
        }
    }
}

pub(super) fn set(terminal: &File, modes: &Termios) -> io::Result<()> {
    Ok(tcsetattr(terminal, OptionalActions::Now, modes)?)
}

pub(super) fn copy(from: &File, to: &File) -> io::Result<()> {
    set(to, &tcgetattr(from)?)
}

pub(super) fn have_same_flags(one: &Termios, other: &Termios) -> bool {
    one.input_modes == other.input_modes
        && one.output_modes == other.output_modes
        && one.control_modes == other.control_modes
        && one.local_modes == other.local_modes
}

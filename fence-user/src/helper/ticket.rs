//! Brings a helper back into the caller's session when sudo has moved it to a pty of its own.
//!
//! The job must descend from the helper, and only a process of the caller's session can have the
//! caller's terminal. No process can join a session. So this one hands the caller a nameless,
//! set-user-ID copy of fence, which can be nothing but a helper, and revokes it once it has run.

use std::fs::{self, File, OpenOptions, Permissions};
use std::os::fd::AsFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::fs::{StatVfsMountFlags, statvfs};

use super::protocol::{Reply, Request};
use crate::channel::{Channel, readable};

/// Folders that only root can write, one of which is likely to honour set-user-ID bits.
const PLACES: [&str; 4] = ["/var/lib", "/usr/lib", "/etc", "/"];
const LIFETIME: Duration = Duration::from_secs(10);

pub fn issue(channel: Channel<Reply, Request>) -> i32 {
    // Out of reach of what sudo sends to its command's group when the pty closes.
    let _ = nix::unistd::setsid();
    let _ = super::serve::release_standard_streams();
    match mint() {
        Ok(ticket) => {
            if channel.send_with(&Reply::Ticket, &[ticket.as_fd()]).is_ok() {
                readable([channel.as_fd()], Some(LIFETIME));
            }
            ticket
                .set_permissions(Permissions::from_mode(0o0))
                .is_err()
                .into()
        }
        Err(error) => channel
            .send(&Reply::Failed(format!("{error:#}")))
            .is_err()
            .into(),
    }
}

fn mint() -> Result<File> {
    let unfit = StatVfsMountFlags::NOSUID | StatVfsMountFlags::NOEXEC | StatVfsMountFlags::RDONLY;
    let fit = |place: &&str| statvfs(*place).is_ok_and(|mount| !mount.f_flag.intersects(unfit));
    PLACES.into_iter().filter(fit).find_map(|place| mint_in(Path::new(place)).ok()).context(
        "sudo put the helper on a pty of its own, and no system folder can hold the set-user-ID file \
         that brings it back: add `Defaults!/path/to/fence !use_pty` to sudoers, or use `sudo fence run`",
    )
}

fn mint_in(place: &Path) -> Result<File> {
    let path = place.join(format!(".fence-{:032x}", fastrand::u128(..)));
    let mut writer = OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(0o0)
        .open(&path)?;
    // A file that is open for writing cannot be run. It loses its name before it gains its mode.
    let ticket = File::open(&path);
    fs::remove_file(&path)?;
    std::io::copy(&mut File::open("/proc/self/exe")?, &mut writer)?;
    let ticket = ticket?;
    ticket.set_permissions(Permissions::from_mode(0o4111))?;
    Ok(ticket)
}

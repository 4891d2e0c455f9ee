//! How a supervisor that root started gives up root.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use fence_sys::identity::Identity;
use rustix::process::{Gid, Uid, getuid};
use rustix::thread::CapabilitySet;

/// A uid and gid that own no file. Debian and systemd assign none from 65520 to 65533, and a
/// container with 16 bits of ids still maps them. `nobody` is avoided since other services use it.
const UNASSIGNED_ID: u32 = 65_520;

static HAS_GIVEN_UP_ROOT: AtomicBool = AtomicBool::new(false);

/// Permanently switches to the unassigned user, keeping only the capabilities in `kept`.
pub fn give_up_root(kept: CapabilitySet) -> Result<()> {
    let identity = Identity {
        uid: Uid::from_raw(UNASSIGNED_ID),
        gid: Gid::from_raw(UNASSIGNED_ID),
        groups: Vec::new(),
    };
    identity.assume_keeping(kept).context(
        "cannot give up root: fence needs CAP_SETUID, CAP_SETGID and CAP_SETPCAP for that",
    )?;
    HAS_GIVEN_UP_ROOT.store(true, Ordering::Relaxed);
    // All supervisors that drop root share this uid, and must not be able to trace each other.
    Ok(nix::sys::prctl::set_dumpable(false)?)
}

pub fn has_given_up_root() -> bool {
    HAS_GIVEN_UP_ROOT.load(Ordering::Relaxed)
}

/// The user whom the run belongs to.
pub fn run_owner() -> Uid {
    if has_given_up_root() {
        Uid::ROOT
    } else {
        getuid()
    }
}

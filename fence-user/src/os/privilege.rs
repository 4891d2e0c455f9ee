//! How a supervisor that root started gives up root, in two steps.
//!
//! It gives up its capabilities before it reads the policy or the project, and stays uid 0, as its
//! job is, to see the same files. It gives up uid 0 before it reads from the job or the network.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use fence_sys::identity::{Identity, clear_bounding_set, set_capabilities};
use rustix::process::{Gid, Uid, geteuid, getgid, getuid};
use rustix::thread::{self, CapabilitySet};

use super::closed_directories;

/// A uid and gid that own no file. Debian and systemd assign none from 65520 to 65533, and a
/// container with 16 bits of ids still maps them. `nobody` is avoided since other services use it.
const UNASSIGNED_ID: u32 = 65_520;
/// Groups below this one are the system's, such as `disk`.
const FIRST_ORDINARY_GROUP: u32 = 1000;
const NEEDS_CAPABILITIES: &str =
    "cannot give up root: fence needs CAP_SETUID, CAP_SETGID and CAP_SETPCAP for that";

static HAS_GIVEN_UP_ROOT: AtomicBool = AtomicBool::new(false);

/// What root keeps while it reads the policy.
#[derive(Clone, Copy, PartialEq)]
pub enum Rights {
    /// Like the job of `fence run` or `fence start`.
    NoCapability,
    /// `fence attach` has no job or project, and its policy may be in an administrator's home.
    ReadAnyFile,
}

impl Rights {
    fn capabilities(self) -> CapabilitySet {
        match self {
            Self::NoCapability => CapabilitySet::empty(),
            Self::ReadAnyFile => CapabilitySet::DAC_READ_SEARCH,
        }
    }
}

pub fn is_root() -> bool {
    geteuid().is_root()
}

/// Who a job of root's is. The supervisor keeps the same groups, so they leave out the system's.
pub fn identity_of_roots_job() -> Result<Identity> {
    let mut identity = Identity::current()?;
    identity
        .groups
        .retain(|group| group.as_raw() >= FIRST_ORDINARY_GROUP);
    Ok(identity)
}

/// The first step. No later exec brings a capability back.
pub fn give_up_capabilities(rights: Rights) -> Result<()> {
    // These calls change only the calling thread.
    fence_sys::process::ensure_one_thread()?;
    let groups = match rights {
        Rights::NoCapability => identity_of_roots_job()?.groups,
        Rights::ReadAnyFile => Vec::new(),
    };
    thread::set_thread_groups(&groups).context(NEEDS_CAPABILITIES)?;
    if rights == Rights::NoCapability {
        closed_directories::make_way_to_working_directory()?;
    }
    // A process needs no capability to switch to its saved ids, as the second step will.
    thread::set_thread_res_gid(getgid(), getgid(), Gid::from_raw(UNASSIGNED_ID))
        .context(NEEDS_CAPABILITIES)?;
    thread::set_thread_res_uid(Uid::ROOT, Uid::ROOT, Uid::from_raw(UNASSIGNED_ID))
        .context(NEEDS_CAPABILITIES)?;
    clear_bounding_set().context(NEEDS_CAPABILITIES)?;
    set_capabilities(rights.capabilities(), rights.capabilities())?;
    Ok(thread::set_no_new_privs(true)?)
}

/// The second step: permanently switches to the unassigned user.
pub fn give_up_root() -> Result<()> {
    give_up_root_keeping(Rights::NoCapability)
}

pub fn give_up_root_keeping(rights: Rights) -> Result<()> {
    fence_sys::process::ensure_one_thread()?;
    let gid = Gid::from_raw(UNASSIGNED_ID);
    let uid = Uid::from_raw(UNASSIGNED_ID);
    thread::set_keep_capabilities(true)?;
    thread::set_thread_res_gid(gid, gid, gid).context("cannot give up root's group")?;
    thread::set_thread_res_uid(uid, uid, uid).context("cannot give up root")?;
    set_capabilities(rights.capabilities(), rights.capabilities())?;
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

//! The user whom a run belongs to.

use std::env;

use anyhow::{Context, Result};
use rustix::process::{Gid, Uid, geteuid, getgid, getgroups, getuid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

#[derive(Clone, Debug)]
pub struct Identity {
    pub uid: Uid,
    pub gid: Gid,
    pub groups: Vec<Gid>,
}

impl Identity {
    pub const ROOT: Self = Self {
        uid: Uid::ROOT,
        gid: Gid::ROOT,
        groups: Vec::new(),
    };

    pub fn current() -> Result<Self> {
        Ok(Self {
            uid: getuid(),
            gid: getgid(),
            groups: getgroups()?,
        })
    }

    /// Permanently switches to this user and its groups. The process must be root.
    pub fn assume(&self) -> Result<()> {
        // These calls change only the calling thread.
        crate::process::ensure_one_thread()?;
        let Self { uid, gid, groups } = self;
        thread::set_thread_groups(groups).context("cannot set the groups")?;
        thread::set_thread_res_gid(*gid, *gid, *gid).context("cannot set the group")?;
        thread::set_thread_res_uid(*uid, *uid, *uid).context("cannot set the user")
    }

    /// Like [`Self::assume`], but keeps the capabilities in `kept` that the process has. All are
    /// lost at the next exec.
    pub fn assume_keeping(&self, kept: CapabilitySet) -> Result<()> {
        clear_bounding_set()?;
        thread::set_keep_capabilities(true)?;
        self.assume()?;
        set_capabilities(kept, kept)?;
        Ok(thread::set_no_new_privs(true)?)
    }
}

/// After this, even uid 0 regains no capability at an exec.
pub fn clear_bounding_set() -> Result<()> {
    for bit in 0..u64::BITS {
        let capability = CapabilitySet::from_bits_retain(1 << bit);
        match thread::remove_capability_from_bounding_set(capability) {
            Err(rustix::io::Errno::INVAL) => break,
            result => result.context("cannot drop capabilities")?,
        }
    }
    Ok(())
}

/// Drops every capability outside `permitted`, and enables those in `effective`.
pub fn set_capabilities(effective: CapabilitySet, permitted: CapabilitySet) -> Result<()> {
    let permitted = permitted & thread::capabilities(None)?.permitted;
    let sets = CapabilitySets {
        effective: effective & permitted,
        permitted,
        inheritable: CapabilitySet::empty(),
    };
    thread::set_capabilities(None, sets).context("cannot drop capabilities")
}

/// Calls `work` with only `effective` enabled, and then restores the capabilities.
pub fn with_capabilities<T>(effective: CapabilitySet, work: impl FnOnce() -> T) -> Result<T> {
    let before = thread::capabilities(None)?;
    set_capabilities(effective, before.permitted)?;
    let result = work();
    thread::set_capabilities(None, before).context("cannot restore capabilities")?;
    Ok(result)
}

/// The user who started this root process through sudo, unless that was root too.
pub fn sudo_caller() -> Result<Option<Uid>> {
    let Some(text) = env::var_os("SUDO_UID").filter(|_| geteuid().is_root()) else {
        return Ok(None);
    };
    let uid = text.to_str().and_then(|text| text.parse().ok());
    // `setresuid` reads `u32::MAX` (-1) as "leave unchanged", so the process would stay root.
    let uid = uid.filter(|&uid| uid != u32::MAX);
    let uid = Uid::from_raw(uid.context("SUDO_UID is not a number")?);
    Ok(Some(uid).filter(|uid| !uid.is_root()))
}

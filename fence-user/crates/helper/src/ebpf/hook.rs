//! Attaches a loaded program to a cgroup, and detaches it.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::str::FromStr;
use std::{fs, io};

use anyhow::{Context, Result};
use fence_sys::bpf;
use serde::{Deserialize, Serialize};

/// A loaded program, and where in the kernel it is to run.
pub struct Hook {
    pub name: &'static str,
    pub(super) program: OwnedFd,
    pub(super) attach_type: u32,
}

/// Identifies an attached program, so that another process can detach it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AttachedProgram {
    name: Option<String>,
    program_id: u32,
    attach_type: u32,
}

impl Hook {
    /// Attaches the program until it is detached or the cgroup is removed, even if this process
    /// dies.
    pub fn attach(&self, cgroup: BorrowedFd) -> Result<()> {
        bpf::attach(self.program.as_fd(), cgroup, self.attach_type)
            .map_err(explained)
            .with_context(|| self.failure())
    }

    /// Like [`Self::attach`], but in the place of the same program among `earlier`, if that is attached.
    pub fn attach_in_place_of(
        &self,
        earlier: &[AttachedProgram],
        cgroup: BorrowedFd,
    ) -> Result<()> {
        let is_same = |old: &&AttachedProgram| {
            old.name.as_deref() == Some(self.name) && old.attach_type == self.attach_type
        };
        for old in earlier.iter().filter(is_same) {
            match bpf::replace(
                old.program_id,
                self.program.as_fd(),
                cgroup,
                self.attach_type,
            ) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                replaced => return replaced.with_context(|| self.failure()),
            }
        }
        self.attach(cgroup)
    }

    /// Attaches for as long as the returned descriptor is open.
    pub fn link(&self, cgroup: BorrowedFd) -> Result<OwnedFd> {
        bpf::link(self.program.as_fd(), cgroup, self.attach_type)
            .map_err(explained)
            .with_context(|| self.failure())
    }

    /// Like [`Self::link`], for a program that was loaded for a function of the kernel.
    pub fn link_to_function(&self) -> Result<OwnedFd> {
        bpf::link_to_function(self.program.as_fd(), self.attach_type)
            .map_err(explained)
            .with_context(|| format!("cannot attach the {} program", self.name))
    }

    /// Always false for an LSM hook, which the kernel lists in another way.
    pub fn is_missing_from(&self, cgroup: BorrowedFd) -> bool {
        let attached = bpf::attached(cgroup, self.attach_type).unwrap_or_default();
        self.attach_type != bpf::HookType::Security(0).attach_type()
            && !self
                .identify()
                .is_ok_and(|own| attached.contains(&own.program_id))
    }

    pub fn identify(&self) -> Result<AttachedProgram> {
        Ok(AttachedProgram {
            name: Some(self.name.into()),
            program_id: property(self.program.as_fd(), "prog_id")?,
            attach_type: self.attach_type,
        })
    }

    fn failure(&self) -> String {
        format!("cannot attach the {} program to the cgroup", self.name)
    }
}

/// The C library has no text for the kernel's own ENOTSUPP, and a misleading one for E2BIG.
fn explained(error: io::Error) -> io::Error {
    const ENOTSUPP: i32 = 524;
    match error.raw_os_error() {
        Some(ENOTSUPP) => io::Error::other(
            "this kernel has no BPF trampolines for it, as with Linux 6.1 on arm64; use a newer one",
        ),
        Some(libc::E2BIG) => {
            io::Error::other("the kernel takes no more programs there, so end some other runs")
        }
        _ => error,
    }
}

impl AttachedProgram {
    /// Detaches the program. Succeeds if it is already gone.
    pub fn detach(&self, cgroup: BorrowedFd) -> Result<()> {
        match bpf::detach(self.program_id, cgroup, self.attach_type) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            result => result.context("cannot detach a program"),
        }
    }
}

/// Whether the kernel has cut `link`, as it does when a removed cgroup has lost its last socket.
pub fn is_cut(link: BorrowedFd) -> bool {
    property::<u64>(link, "cgroup_id").is_ok_and(|id| id == 0)
}

/// Reads the numeric field `name` from the `fdinfo` of a loaded program, or of a link.
pub(super) fn property<T: FromStr>(program: BorrowedFd, name: &str) -> Result<T> {
    let info = fs::read_to_string(format!("/proc/self/fdinfo/{}", program.as_raw_fd()))?;
    let value = |line: &str| {
        line.strip_prefix(name)?
            .strip_prefix(':')?
            .trim()
            .parse()
            .ok()
    };
    let found = info.lines().find_map(value);
    found.with_context(|| format!("the kernel reports no {name}"))
}

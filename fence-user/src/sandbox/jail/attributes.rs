//! What a command of `fence exec` takes over from its caller, since it cannot inherit it.

use std::ffi::OsString;

use anyhow::{Context, Result};
use fence_core::printable::shown;
use rustix::process::{
    Resource, Rlimit, getpriority_process, getrlimit, setpriority_process, setrlimit,
};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde::{Deserialize, Serialize};

const RESOURCES: [Resource; 10] = [
    Resource::As,
    Resource::Core,
    Resource::Cpu,
    Resource::Data,
    Resource::Fsize,
    Resource::Memlock,
    Resource::Nofile,
    Resource::Nproc,
    Resource::Sigpending,
    Resource::Stack,
];

#[derive(Serialize, Deserialize)]
pub struct Attributes {
    directory: OsString,
    /// The soft and the hard limit of each of [`RESOURCES`]. `None` is unlimited.
    limits: [[Option<u64>; 2]; RESOURCES.len()],
    nice: i32,
    /// The processors that it may run on.
    affinity: Vec<usize>,
}

impl Attributes {
    pub fn of_caller() -> Result<Self> {
        let directory = std::env::current_dir()
            .context("cannot find the working directory: change to one that exists")?;
        let allowed = sched_getaffinity(None).unwrap_or_default();
        Ok(Self {
            affinity: (0..CpuSet::MAX_CPU)
                .filter(|&cpu| allowed.is_set(cpu))
                .collect(),
            directory: directory.into(),
            limits: (RESOURCES.map(getrlimit)).map(|limit| [limit.current, limit.maximum]),
            nice: getpriority_process(None)?,
        })
    }

    pub(super) fn enter_directory(&self) -> Result<()> {
        std::env::set_current_dir(&self.directory).with_context(|| {
            format!(
                "cannot enter {} in the jail: start in a directory that is not hidden, and that the fence's user may enter",
                shown(self.directory.as_ref())
            )
        })
    }

    /// Takes on the affinity, and the limits and the priority as far as they are no higher than those of
    /// `fence start`.
    pub(super) fn restore_limits(&self) {
        for (resource, limits) in RESOURCES.into_iter().zip(self.limits) {
            let most = getrlimit(resource).maximum;
            let [current, maximum] = limits.map(|limit| limit.into_iter().chain(most).min());
            let _ = setrlimit(resource, Rlimit { current, maximum });
        }
        let _ = setpriority_process(None, self.nice);
        let mut allowed = CpuSet::new();
        (self.affinity.iter().filter(|&&cpu| cpu < CpuSet::MAX_CPU))
            .for_each(|&cpu| allowed.set(cpu));
        let _ = sched_setaffinity(None, &allowed);
    }
}

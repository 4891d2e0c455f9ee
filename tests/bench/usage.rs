//! What a wrapper's own processes use.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use fence_lab::Lab;
use procfs::process::{MMapPath, Process};
use procfs::{CpuInfo, Current, LoadAverage};

use crate::stage::BENCH;

/// Bytes, summed over processes. A BPF map that a process has mapped counts only in `maps`.
#[derive(Clone, Copy, Default)]
pub struct Memory {
    /// Counts a shared page once for each process that maps it.
    pub resident: u64,
    /// Divides a shared page among the processes that map it.
    pub proportional: u64,
    /// What the kernel charges for the BPF maps that the processes hold.
    pub maps: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Cpu {
    pub time: Duration,
    /// How often a thread was given a processor.
    pub wakeups: u64,
}

/// Every process that has started in the lab since this was made, but for the clients.
pub struct Wrappers<'lab> {
    lab: &'lab Lab,
    earlier: Vec<u32>,
}

impl<'lab> Wrappers<'lab> {
    pub fn from_now_on(lab: &'lab Lab) -> Self {
        let earlier = lab.processes();
        Self { lab, earlier }
    }

    pub fn processes(&self) -> Vec<Process> {
        let pids = self.lab.processes().into_iter();
        pids.filter(|pid| !self.earlier.contains(pid))
            .filter_map(|pid| Process::new(pid.cast_signed()).ok())
            .filter(|process| process.exe().is_ok_and(|exe| exe != Path::new(BENCH)))
            .collect()
    }

    pub fn memory(&self) -> Result<Memory> {
        let mut memory = Memory::default();
        let mut maps = HashMap::new();
        for process in self.processes() {
            let is_of_map = |path: &MMapPath| matches!(path, MMapPath::Path(name) if name.ends_with("anon_inode:bpf-map"));
            for mapping in process
                .smaps()?
                .into_iter()
                .filter(|it| !is_of_map(&it.pathname))
            {
                let field = |name| {
                    mapping
                        .extension
                        .map
                        .get(name)
                        .context("smaps lacks a field")
                };
                memory.resident += field("Rss")?;
                memory.proportional += field("Pss")?;
            }
            for descriptor in fs::read_dir(format!("/proc/{}/fdinfo", process.pid))? {
                // A descriptor can close while the list is read.
                let info = fs::read_to_string(descriptor?.path()).unwrap_or_default();
                maps.extend(number(&info, "map_id:").zip(number(&info, "memlock:")));
            }
        }
        memory.maps = maps.values().sum();
        Ok(memory)
    }

    pub fn cpu(&self) -> Result<Cpu> {
        let mut cpu = Cpu::default();
        for process in self.processes() {
            for thread in process.tasks()? {
                let counts = thread?.schedstat()?;
                cpu.time += Duration::from_nanos(counts.sum_exec_runtime);
                cpu.wakeups += counts.pcount;
            }
        }
        Ok(cpu)
    }
}

fn number(info: &str, key: &str) -> Option<u64> {
    let value = info.lines().find_map(|line| line.strip_prefix(key))?;
    value.trim().parse().ok()
}

/// The hardware and kernel, and how busy they were.
pub fn machine() -> Result<String> {
    let cpus = CpuInfo::current()?;
    Ok(format!(
        "{} cores ({}), Linux {}, load average {:.1} at the end.",
        cpus.num_cores(),
        cpus.model_name(0).unwrap_or(std::env::consts::ARCH),
        fs::read_to_string("/proc/sys/kernel/osrelease")?.trim(),
        LoadAverage::current()?.one
    ))
}

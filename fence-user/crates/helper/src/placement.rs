//! Chooses the parent of a job's cgroup, and copies the caller's resource limits to the job.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fence_sys::cgroup::{self, Hierarchy};
use fence_wire::RunId;

/// How long to wait for killed processes to exit. After that, a later run removes the cgroup.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);
/// The limit files that hold a single number, or `max`.
const NUMERIC_LIMITS: [&str; 6] = [
    "memory.max",
    "memory.high",
    "memory.swap.max",
    "memory.swap.high",
    "memory.zswap.max",
    "pids.max",
];

/// The caller's place in the hierarchy.
pub struct Placement {
    /// The deepest cgroup containing the caller that only root can write to. The job's cgroup is
    /// created here. Moving a process out of it needs write access to an ancestor, which no user
    /// has.
    pub parent: PathBuf,
    /// The cgroups below `parent` that hold the caller, innermost first.
    skipped: Vec<PathBuf>,
}

impl Placement {
    /// The placement of process `pid`, or of this process.
    pub fn of(pid: Option<i32>) -> Result<Self> {
        let hierarchy = Hierarchy::find()?;
        let own = hierarchy.directory(&cgroup::of_process(pid)?);
        let mut parent = hierarchy.mount_point.clone();
        ensure!(
            only_root_can_write(&parent),
            "{} is not root's alone, so a job could leave its cgroup",
            parent.display()
        );
        for name in own.strip_prefix(&hierarchy.mount_point)? {
            if name.as_encoded_bytes().starts_with(b"user@")
                || !only_root_can_write(&parent.join(name))
            {
                break;
            }
            parent.push(name);
        }
        let skipped = own.ancestors().take_while(|directory| *directory != parent);
        Ok(Self {
            skipped: skipped.map(PathBuf::from).collect(),
            parent,
        })
    }

    pub fn job_cgroup(&self, id: &RunId) -> PathBuf {
        self.parent.join(id.cgroup_name())
    }

    /// The cgroups that hold the caller and will not hold the job. The caller was found by a pid, which
    /// may since have passed to another process, so the cgroup that this process inherited from it
    /// counts too.
    pub fn cgroups_left(&self) -> Result<Vec<PathBuf>> {
        let inherited = Hierarchy::find()?.directory(&cgroup::of_process(None)?);
        let callers = self.skipped.first().cloned().into_iter().chain([inherited]);
        Ok(callers.filter(|cgroup| *cgroup != self.parent).collect())
    }

    /// Copies the tightest limits of the `skipped` cgroups to `job`. It is created outside them,
    /// and would otherwise escape their limits.
    pub fn copy_limits(&self, job: &Path) -> Result<()> {
        let values = |file: &str| -> Vec<String> {
            let read = |directory: &PathBuf| fs::read_to_string(directory.join(file)).ok();
            self.skipped.iter().filter_map(read).collect()
        };
        let set = |file: &str, value: &str| {
            fs::write(job.join(file), value)
                .with_context(|| format!("cannot give the job its caller's {file}"))
        };
        for file in NUMERIC_LIMITS {
            if let Some(value) = lowest(&values(file)) {
                set(file, &value)?;
            }
        }
        if let Some(value) = lowest_cpu(&values("cpu.max")) {
            set("cpu.max", &value)?;
        }
        for file in ["cpuset.cpus", "cpuset.mems"] {
            let is_restricted = values(file).iter().any(|set| !set.trim().is_empty());
            if is_restricted && let Some(value) = values(&format!("{file}.effective")).first() {
                set(file, value)?;
            }
        }
        for line in lowest_io(&values("io.max")) {
            set("io.max", &line)?;
        }
        Ok(())
    }
}

fn only_root_can_write(directory: &Path) -> bool {
    let files = ["", "cgroup.procs", "cgroup.threads"].map(|name| directory.join(name).metadata());
    let is_roots_alone = |file: fs::Metadata| file.uid() == 0 && file.mode() & 0o022 == 0;
    files.into_iter().all(|file| file.is_ok_and(is_roots_alone))
}

fn lowest(values: &[String]) -> Option<String> {
    let numbers = values.iter().flat_map(|value| value.trim().parse::<u64>());
    numbers.min().map(|number| number.to_string())
}

/// The `cpu.max` value with the smallest CPU share. Each value is `QUOTA PERIOD`.
fn lowest_cpu(values: &[String]) -> Option<String> {
    let share = |value: &String| {
        let (quota, period) = value.trim().split_once(' ')?;
        let share = quota.parse::<f64>().ok()? / period.parse::<f64>().ok()?;
        Some((share, value.clone()))
    };
    let shares = values.iter().filter_map(share);
    Some(shares.min_by(|a, b| a.0.total_cmp(&b.0))?.1)
}

/// The lowest `io.max` limit for each device and key, one per line. Each value has lines of the
/// form `DEVICE KEY=LIMIT...`.
fn lowest_io(values: &[String]) -> impl Iterator<Item = String> + use<> {
    let mut limits = BTreeMap::new();
    let lines = values.iter().flat_map(|value| value.lines());
    for (device, pairs) in lines.filter_map(|line| line.split_once(' ')) {
        for (key, limit) in pairs.split(' ').filter_map(|pair| pair.split_once('=')) {
            if let Ok(limit) = limit.parse::<u64>() {
                let known = limits.entry(format!("{device} {key}")).or_insert(limit);
                *known = limit.min(*known);
            }
        }
    }
    limits
        .into_iter()
        .map(|(key, limit)| format!("{key}={limit}"))
}

/// Kills every process in `directory` and below it.
pub fn kill(directory: &Path) -> Result<()> {
    fs::write(directory.join("cgroup.kill"), "1").context("cannot end the job's processes")
}

/// Removes `directory` and the cgroups below it, killing any processes still in them.
pub fn remove(directory: &Path) -> Result<()> {
    let deadline = Instant::now() + EXIT_TIMEOUT;
    loop {
        match cgroup::subtree(directory)
            .iter()
            .try_for_each(fs::remove_dir)
        {
            Err(error) if error.kind() == ErrorKind::ResourceBusy && Instant::now() < deadline => {
                kill(directory)?;
                std::thread::sleep(Duration::from_millis(1));
            }
            Err(_) if !directory.exists() => return Ok(()),
            result => {
                return result.with_context(|| format!("cannot remove {}", directory.display()));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_limit_of_each_kind_is_chosen() {
        let values =
            |texts: &[&str]| -> Vec<String> { texts.iter().map(|&text| text.into()).collect() };
        assert_eq!(
            lowest(&values(&["900\n", "max\n", "1000\n"])).unwrap(),
            "900"
        );
        assert_eq!(lowest(&values(&["max\n"])), None);
        let shares = values(&["max 100000\n", "20000 100000\n", "5000 10000\n"]);
        assert_eq!(lowest_cpu(&shares).unwrap(), "20000 100000\n");
        let io = values(&["8:0 rbps=5 wbps=max\n", "8:0 rbps=7 wbps=9\n8:16 riops=1\n"]);
        assert!(lowest_io(&io).eq(["8:0 rbps=5", "8:0 wbps=9", "8:16 riops=1"]));
    }
}

//! Loads the embedded programs and attaches them to a cgroup. Needs root.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::Mutex;
use std::{fs, thread};

use anyhow::{Context, Result, anyhow, bail};
use aya::maps::{CgroupArray, Map};
use aya::programs::Program;
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use aya_log::EbpfLogger;
use fence_common::settings::Settings;
use nix::sched::{CloneFlags, unshare};
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use serde::{Deserialize, Serialize};

use super::btf::Facts;
use super::tables::SHARED_MAPS;
use super::{Cutter, security};
use crate::sys::bpf::{self, Plain};

pub(super) static OBJECT: &[u8] = aya::include_bytes_aligned!("fence.bpf.o");

/// The inode that every kernel gives its initial PID namespace.
const INITIAL_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

/// When a program is wanted.
#[derive(Clone, Copy)]
enum Need {
    Always,
    InJail,
    ForRoot,
    ForVerbose,
}

/// Each cgroup program with its `bpf_attach_type`. Sockets are marked before anything judges them.
const HOOKS: [(&str, u32, Need); 16] = [
    ("sock_create", 2, Need::Always),
    ("sock_release", 34, Need::Always),
    ("recvmsg4", 19, Need::Always),
    ("recvmsg6", 20, Need::Always),
    ("getpeername4", 29, Need::Always),
    ("getpeername6", 30, Need::Always),
    ("ingress", 0, Need::Always),
    ("egress", 1, Need::Always),
    ("connect4", 10, Need::Always),
    ("connect6", 11, Need::Always),
    ("sendmsg4", 14, Need::Always),
    ("sendmsg6", 15, Need::Always),
    ("bind4", 8, Need::InJail),
    ("bind6", 9, Need::InJail),
    ("device", 6, Need::ForRoot),
    ("trace", 34, Need::ForVerbose),
];
/// In order of size.
const LARGEST: [&str; 5] = ["exec", "sendmsg", "ingress", "connect", "egress"];
const TRACEPOINTS: [(&str, &str); 2] = [
    ("fork", "sched_process_fork"),
    ("exec", "sched_process_exec"),
];

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Options {
    pub audit: bool,
    pub verbose: bool,
    /// Whether to try judging Unix sockets, which needs the `bpf` security module.
    pub judge_unix_sockets: bool,
}

/// What it takes to detach a program, from any process.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Attachment {
    program_id: u32,
    attach_type: u32,
}

impl Attachment {
    pub fn detach(&self, cgroup: BorrowedFd) -> std::io::Result<()> {
        bpf::detach(self.program_id, cgroup, self.attach_type)
    }
}

/// The loaded programs. Dropping this ends the process records, but detaches nothing from the cgroup.
pub struct Programs {
    ebpf: Ebpf,
    hooks: Vec<(&'static str, u32)>,
    facts: Facts,
}

impl Programs {
    /// Loads the programs for `cgroup`. `job_uid` is `None` where fence did not start the job.
    pub fn load(
        cgroup: BorrowedFd,
        job_uid: Option<u32>,
        facts: Facts,
        options: Options,
    ) -> Result<Self> {
        let namespace = fs::metadata("/proc/self/ns/pid")?.ino();
        let settings = Plain(Settings {
            cgroup_id: rustix::fs::fstat(cgroup)?.st_ino,
            audit: options.audit.into(),
            attached: job_uid.is_none().into(),
            pid_namespace: if namespace == INITIAL_PID_NAMESPACE {
                0
            } else {
                namespace as u32
            },
            offsets: facts.offsets,
        });
        let mut ebpf = loader()
            .verifier_log_level(VerifierLogLevel::STATS)
            .override_global("SETTINGS", &settings, true)
            .load(OBJECT)
            .context("cannot create the eBPF maps")?;
        CgroupArray::try_from(ebpf.map_mut("JOB").context("no map JOB")?)?.set(0, cgroup, 0)?;

        let wanted = |need| match need {
            Need::Always => true,
            Need::InJail => job_uid.is_some(),
            Need::ForVerbose => options.verbose,
            Need::ForRoot => job_uid == Some(0),
        };
        let hooks: Vec<_> = HOOKS
            .iter()
            .filter(|hook| wanted(hook.2))
            .map(|hook| (hook.0, hook.1))
            .collect();
        let is_wanted = |name: &str| {
            hooks.iter().any(|hook| hook.0 == name)
                || TRACEPOINTS.iter().any(|point| point.0 == name)
        };
        // Verifying is most of fence's start-up, so two threads share it, the largest programs first.
        let mut queue: Vec<_> = ebpf
            .programs_mut()
            .filter(|(name, _)| is_wanted(name))
            .collect();
        queue.sort_by_key(|(name, _)| LARGEST.iter().position(|large| name.starts_with(large)));
        let queue = Mutex::new(queue);
        let work = || verify(std::iter::from_fn(|| queue.lock().ok()?.pop()));
        thread::scope(|scope| {
            let other = scope.spawn(work);
            work()?;
            other
                .join()
                .map_err(|_| anyhow!("the loader's thread panicked"))?
        })?;
        Ok(Self { ebpf, hooks, facts })
    }

    /// Attaches the programs that judge Unix sockets, which not every kernel takes.
    pub fn judge_unix_sockets(&self, cgroup: BorrowedFd) -> Result<()> {
        security::attach(&self.ebpf, &self.facts, cgroup)
    }

    /// What [`Self::attach`] will attach.
    pub fn attachments(&self) -> Result<Vec<Attachment>> {
        let attachment = |&(name, attach_type): &(&str, u32)| {
            Ok(Attachment {
                program_id: self.program(name)?.info()?.id(),
                attach_type,
            })
        };
        self.hooks.iter().map(attachment).collect()
    }

    pub fn attach(&self, cgroup: BorrowedFd) -> Result<()> {
        self.hooks.iter().try_for_each(|&(name, attach_type)| {
            bpf::attach(self.program(name)?.fd()?.as_fd(), cgroup, attach_type)
                .with_context(|| format!("cannot attach the {name} program to the cgroup"))
        })
    }

    /// Copies of the maps that the supervisor uses, in the order that [`super::Tables`] takes them.
    pub fn shared_maps(&self) -> Result<Vec<OwnedFd>> {
        let copy = |name: &&str| match self.ebpf.map(name) {
            Some(
                Map::Array(map)
                | Map::HashMap(map)
                | Map::LruHashMap(map)
                | Map::LpmTrie(map)
                | Map::RingBuf(map),
            ) => Ok(map.fd().as_fd().try_clone_to_owned()?),
            _ => bail!("no map {name}"),
        };
        SHARED_MAPS.iter().map(copy).collect()
    }

    pub fn take_cutter(&mut self) -> Result<Cutter> {
        let mut take = |name| {
            self.ebpf
                .take_map(name)
                .with_context(|| format!("no map {name}"))
        };
        Cutter::new(take("CUTS")?, take("SOCKETS")?, take("GRANTS")?)
    }

    /// Passes the programs' diagnostics to `log`, on a thread of its own.
    pub fn forward_log(&mut self, log: impl log::Log + 'static) -> Result<()> {
        let mut logger = EbpfLogger::init_with_logger(&mut self.ebpf, log)?;
        thread::Builder::new().spawn(move || {
            loop {
                crate::channel::readable([logger.as_fd()], None);
                logger.flush();
            }
        })?;
        Ok(())
    }

    fn program(&self, name: &str) -> Result<&Program> {
        self.ebpf
            .program(name)
            .with_context(|| format!("no program {name}"))
    }
}

fn verify<'a>(programs: impl Iterator<Item = (&'a str, &'a mut Program)>) -> Result<()> {
    for (name, program) in programs {
        let point = TRACEPOINTS.iter().find(|point| point.0 == name);
        let loaded = match (program, point) {
            (Program::CgroupSkb(program), _) => program.load(),
            (Program::CgroupSock(program), _) => program.load(),
            (Program::CgroupSockAddr(program), _) => program.load(),
            (Program::CgroupDevice(program), _) => program.load(),
            (Program::RawTracePoint(program), Some(point)) => program
                .load()
                .and_then(|()| program.attach(point.1).map(drop)),
            _ => bail!("the {name} program is of an unexpected type"),
        };
        loaded.with_context(|| format!("the kernel refused the {name} program"))?;
    }
    Ok(())
}

/// Runs `work` on a thread with a mount namespace of its own, so that it can mount freely.
pub(super) fn with_private_mounts<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let isolated = || {
        unshare(CloneFlags::CLONE_NEWNS)?;
        mount_change(
            "/",
            MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
        )?;
        work()
    };
    thread::scope(|scope| scope.spawn(isolated).join()).map_err(|_| anyhow!("a thread panicked"))?
}

/// aya's loader parses all of the kernel's BTF if it can see it, which these programs do not need.
fn loader<'a>() -> EbpfLoader<'a> {
    let blind = || {
        mount("none", "/sys/kernel/btf", "tmpfs", MountFlags::RDONLY, None)?;
        Ok(EbpfLoader::new())
    };
    with_private_mounts(blind).unwrap_or_else(|_| EbpfLoader::new())
}

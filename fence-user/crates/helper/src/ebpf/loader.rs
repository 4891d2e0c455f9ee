//! Loads the embedded programs for a cgroup. Needs root.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::Mutex;
use std::{fs, thread};

use anyhow::{Context, Result, anyhow, bail};
use aya::maps::{CgroupArray, HashMap, Map, SkStorage};
use aya::programs::Program;
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use fence_common::settings::{Selection, Settings};
use fence_common::socket::PassedSocket;
use fence_common::table::{MAX_PINS, padded};
use fence_sys::bpf::Plain;
use fence_sys::ip_socket::Transport;
use fence_sys::netlink::route::localhost_interface;
use fence_wire::RunId;
use fence_wire::helper::{Attach, Options};
use rustix::mount::{MountFlags, mount};

use super::btf::KernelLayout;
use super::hook::{self, Hook};
use super::manual::Source;
use super::resets::Resetter;
use super::security::{self, with_private_mounts};

static RUN_OBJECT: &[u8] = aya::include_bytes_aligned!("run.bpf.o");
static ATTACH_OBJECT: &[u8] = aya::include_bytes_aligned!("attach.bpf.o");

/// The inode that every kernel gives its initial PID namespace.
const INITIAL_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

/// The maps that the supervisor gets, in this order.
pub const SHARED_MAPS: [&str; 14] = [
    "NETWORKS",
    "PORTS",
    "PINS",
    "TENANTS",
    "PEERS",
    "FLOWS",
    "UNIX_NAMES",
    "EXEMPT",
    "NAMESPACES",
    "SERVERS",
    ".data.control",
    ".data.counters",
    "EVENTS",
    "DENIALS",
];

/// The condition under which a program is loaded.
#[derive(Clone, Copy, PartialEq)]
enum LoadWhen {
    Always,
    InJail,
    ForAttachment,
    /// For an attachment whose cgroup has processes that it does not cover.
    Selective,
    /// At once for an attachment. For a job, when the supervisor is about to pin an address.
    BeforePinning,
    ForRoot,
    ForVerbose,
    /// Only if sockets are passed to the job. Attached to the cgroups that created those sockets.
    ForPassedSockets,
}

/// Each cgroup program with its `bpf_attach_type`, in the order of attaching. `sock_create` comes
/// first, so that new sockets have their state before any program filters them.
const HOOKS: [(&str, u32, LoadWhen); 27] = [
    ("sock_create", 2, LoadWhen::Always),
    ("sock_release", 34, LoadWhen::Always),
    ("recvmsg4", 19, LoadWhen::Always),
    ("recvmsg6", 20, LoadWhen::Always),
    ("getpeername4", 29, LoadWhen::Always),
    ("getpeername6", 30, LoadWhen::Always),
    ("getsockopt", 21, LoadWhen::Always),
    ("ingress", 0, LoadWhen::Always),
    ("mark_uncovered", 1, LoadWhen::Selective),
    ("egress", 1, LoadWhen::Always),
    NAME_CHECK,
    ("connect4", 10, LoadWhen::Always),
    ("connect6", 11, LoadWhen::Always),
    ("sendmsg4", 14, LoadWhen::Always),
    ("sendmsg6", 15, LoadWhen::Always),
    ("bind4", 8, LoadWhen::InJail),
    ("bind6", 9, LoadWhen::InJail),
    ("device", 6, LoadWhen::ForRoot),
    ("trace", 34, LoadWhen::ForVerbose),
    ("passed_ingress", 0, LoadWhen::ForPassedSockets),
    ("passed_egress", 1, LoadWhen::ForPassedSockets),
    ("passed_connect4", 10, LoadWhen::ForPassedSockets),
    ("passed_connect6", 11, LoadWhen::ForPassedSockets),
    ("passed_sendmsg4", 14, LoadWhen::ForPassedSockets),
    ("passed_sendmsg6", 15, LoadWhen::ForPassedSockets),
    ("passed_recvmsg4", 19, LoadWhen::ForPassedSockets),
    ("passed_recvmsg6", 20, LoadWhen::ForPassedSockets),
];
const NAME_CHECK: (&str, u32, LoadWhen) = ("name_check", 1, LoadWhen::BeforePinning);
/// Name prefixes of the programs that take longest to verify, with the slowest last.
const SLOWEST_TO_VERIFY: [&str; 7] = [
    "exec",
    "bind",
    "sendmsg",
    "connect",
    "ingress",
    "egress",
    "name_check",
];
/// More threads than this would only wait for the largest program.
const MAX_THREADS: usize = 4;
const TRACEPOINTS: [(&str, &str, LoadWhen); 4] = [
    ("fork", "sched_process_fork", LoadWhen::Always),
    ("exec", "sched_process_exec", LoadWhen::Always),
    ("new_cgroup", "cgroup_mkdir", LoadWhen::ForAttachment),
    (
        "joined_cgroup",
        "cgroup_attach_task",
        LoadWhen::ForAttachment,
    ),
];
/// The maps that only an attachment uses. A job gets the smallest, which are quicker to create.
const ATTACHMENT_MAPS: [&str; 4] = ["COVERAGE", "NAMESPACES", "SERVERS", "SPARED"];

/// What the programs are loaded for.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    Job {
        is_root: bool,
        has_passed_sockets: bool,
        /// Whether it may bind its `listen` ports below 1024.
        privileged_ports: bool,
    },
    Attachment(&'a Attach),
}

/// The loaded programs. Dropping this detaches the tracepoints, but the cgroup
/// programs stay attached.
pub struct Programs {
    ebpf: Ebpf,
    source: Source,
    facts: KernelLayout,
    /// For the fenced cgroup.
    pub hooks: Vec<Hook>,
    /// For each cgroup that made a socket which is passed to the job.
    pub passed_hooks: Vec<Hook>,
    /// The programs that filter Unix sockets, if those were asked for and the kernel has the BPF LSM.
    pub security_hooks: Option<Result<Vec<Hook>>>,
}

impl Programs {
    pub fn load(
        id: &RunId,
        cgroup: BorrowedFd,
        subject: Subject,
        facts: KernelLayout,
        options: Options,
    ) -> Result<Self> {
        let wanted = |need| match (need, subject) {
            (LoadWhen::Always, _) | (LoadWhen::InJail, Subject::Job { .. }) => true,
            (LoadWhen::ForVerbose, _) => options.verbose,
            (LoadWhen::ForRoot, Subject::Job { is_root, .. }) => is_root,
            (
                LoadWhen::ForPassedSockets,
                Subject::Job {
                    has_passed_sockets, ..
                },
            ) => has_passed_sockets,
            (LoadWhen::Selective, Subject::Attachment(asked)) => asked.coverage.is_selective(),
            (_, Subject::Attachment(_)) => {
                matches!(need, LoadWhen::ForAttachment | LoadWhen::BeforePinning)
            }
            (LoadWhen::ForAttachment | LoadWhen::BeforePinning | LoadWhen::Selective, _) => false,
        };
        let selective = match subject {
            Subject::Attachment(asked) if asked.coverage.is_selective() => Some(asked),
            _ => None,
        };
        let namespace = fs::metadata("/proc/self/ns/pid")?.ino();
        let settings = Plain(Settings {
            cgroup_id: rustix::fs::fstat(cgroup)?.st_ino,
            run: bytemuck::cast::<[u8; 32], _>(padded(id.to_string().as_bytes())),
            audit: options.audit.into(),
            bus_group: match subject {
                Subject::Attachment(asked) => asked.bus_group.unwrap_or(0),
                Subject::Job { .. } => 0,
            },
            passed_sockets: wanted(LoadWhen::ForPassedSockets).into(),
            privileged_ports: matches!(
                subject,
                Subject::Job {
                    privileged_ports: true,
                    ..
                }
            )
            .into(),
            localhost_interface: localhost_interface().unwrap_or(0),
            pid_namespace: if namespace == INITIAL_PID_NAMESPACE {
                0
            } else {
                namespace as u32
            },
            offsets: facts.offsets,
            selection: selective.map_or_else(Selection::default, |asked| Selection {
                by_name: 1,
                host: asked.coverage.is_host.into(),
                wake_at_exec: asked.wake_at_exec.into(),
                zero: 0,
            }),
        });
        let object = match subject {
            Subject::Job { .. } => RUN_OBJECT,
            Subject::Attachment(_) => ATTACH_OBJECT,
        };
        let mut loader = loader();
        for name in ATTACHMENT_MAPS
            .into_iter()
            .filter(|_| !wanted(LoadWhen::ForAttachment))
        {
            loader.map_max_entries(name, 1);
        }
        for name in ["PINS", "TENANTS"] {
            loader.map_max_entries(name, options.pins.clamp(1, MAX_PINS));
        }
        let mut ebpf = loader
            .verifier_log_level(VerifierLogLevel::STATS)
            .override_global("SETTINGS", &settings, true)
            .load(object)
            .context("cannot create the eBPF maps")?;
        CgroupArray::try_from(ebpf.map_mut("JOB").context("no map JOB")?)?.set(0, cgroup, 0)?;
        if let Some(asked) = selective {
            let mut tree = HashMap::try_from(ebpf.map_mut("COVERAGE").context("no map COVERAGE")?)?;
            for (key, node) in asked.coverage.nodes()? {
                tree.insert(Plain(key), Plain(node), 0)?;
            }
            let mut spared: HashMap<_, u32, u64> =
                HashMap::try_from(ebpf.map_mut("SPARED").context("no map SPARED")?)?;
            (asked.spared.iter()).try_for_each(|(pid, start)| spared.insert(pid, start, 0))?;
        }

        let source = Source::new(object, &ebpf)?;
        let hooks = || HOOKS.into_iter().filter(|hook| wanted(hook.2));
        let is_wanted = |name: &str| {
            hooks().any(|hook| hook.0 == name)
                || TRACEPOINTS
                    .iter()
                    .any(|point| point.0 == name && wanted(point.2))
        };
        // Verifying is most of fence's start-up, so threads share it, the largest programs first.
        let mut queue: Vec<_> = ebpf
            .programs_mut()
            .filter(|(name, _)| is_wanted(name))
            .collect();
        queue.sort_by_key(|(name, _)| {
            SLOWEST_TO_VERIFY
                .iter()
                .position(|large| name.starts_with(large))
        });
        let queue = Mutex::new(queue);
        let work = || verify(std::iter::from_fn(|| queue.lock().ok()?.pop()));
        let threads = (rustix::thread::sched_getaffinity(None)?.count() as usize).min(MAX_THREADS);
        let mut security_hooks = None;
        thread::scope(|scope| {
            let others = Vec::from_iter((1..threads).map(|_| scope.spawn(work)));
            if options.filter_unix_sockets && security::has_bpf_module() {
                security_hooks = Some(source.security_hooks(&facts));
            }
            work()?;
            others.into_iter().try_for_each(|other| {
                (other.join()).map_err(|_| anyhow!("the loader's thread panicked"))?
            })
        })?;
        let mut programs = Self {
            ebpf,
            source,
            facts,
            security_hooks,
            hooks: Vec::new(),
            passed_hooks: Vec::new(),
        };
        for (name, attach_type, need) in hooks() {
            let hook = programs.hook(name, attach_type)?;
            match need {
                LoadWhen::ForPassedSockets => programs.passed_hooks.push(hook),
                _ => programs.hooks.push(hook),
            }
        }
        Ok(programs)
    }

    /// Loads and attaches a job's server-name check, unless that has been done.
    pub fn attach_name_check(&mut self, cgroup: BorrowedFd) -> Result<()> {
        let (name, attach_type, _) = NAME_CHECK;
        if self.hooks.iter().all(|hook| hook.name != name) {
            verify(self.ebpf.programs_mut().filter(|program| program.0 == name))?;
            let hook = self.hook(name, attach_type)?;
            hook.attach(cgroup)?;
            self.hooks.push(hook);
        }
        Ok(())
    }

    /// Loads the programs that filter Unix sockets without the BPF LSM. They are linked to functions.
    pub fn load_unix_function_hooks(&self) -> Result<Vec<Hook>> {
        self.source.function_hooks(&self.facts)
    }

    /// Loads the cgroup programs that filter Unix sockets by the address that the caller gives.
    pub fn load_unix_address_hooks(&self) -> Result<Vec<Hook>> {
        // Every program that aya has loaded refers to the types of the whole object.
        let types = self.program("getsockopt")?.info()?.btf_id();
        let types = fence_sys::bpf::open_types(types.context("the programs have no BTF")?)?;
        self.source.address_hooks(&self.facts, types.as_fd())
    }

    /// Loads the program that refuses packet sockets to containers.
    pub fn load_packet_socket_hook(&self) -> Result<Hook> {
        self.source.packet_socket_hook(&self.facts)
    }

    /// Tells [`Self::passed_hooks`] that `socket`, which is bound to `port`, is passed to the job.
    pub fn mark_passed(&mut self, socket: &OwnedFd, protocol: Transport, port: u16) -> Result<()> {
        let mark = Plain(PassedSocket { port: port.into() });
        let marks = self.ebpf.map_mut("PASSED").context("no map PASSED")?;
        SkStorage::try_from(marks)?.insert(socket, mark, 0)?;
        if protocol == Transport::Tcp {
            let ports = self
                .ebpf
                .map_mut("PASSED_PORTS")
                .context("no map PASSED_PORTS")?;
            HashMap::try_from(ports)?.insert(port, 0_u8, 0)?;
        }
        Ok(())
    }

    /// Each loaded program, with the number of instructions that the verifier walked for it.
    pub fn verification_costs(&self) -> Result<Vec<(&str, u32)>> {
        let mut programs = Vec::new();
        for hook in self.hooks.iter().chain(&self.passed_hooks) {
            programs.push((hook.name, hook.program.as_fd()));
        }
        for (name, ..) in TRACEPOINTS {
            programs.extend(self.program(name)?.fd().ok().map(|fd| (name, fd.as_fd())));
        }
        let cost = |(name, program)| Ok((name, hook::property(program, "verified_insns")?));
        programs.into_iter().map(cost).collect()
    }

    /// The descriptors of [`SHARED_MAPS`].
    pub fn shared_maps(&self) -> Result<Vec<BorrowedFd<'_>>> {
        let copy = |name: &&str| match self.ebpf.map(name) {
            Some(
                Map::Array(map)
                | Map::HashMap(map)
                | Map::LruHashMap(map)
                | Map::LpmTrie(map)
                | Map::RingBuf(map),
            ) => Ok(map.fd().as_fd()),
            _ => bail!("no map {name}"),
        };
        SHARED_MAPS.iter().map(copy).collect()
    }

    pub fn take_resetter(&mut self) -> Result<Resetter> {
        let mut take = |name| {
            self.ebpf
                .take_map(name)
                .with_context(|| format!("no map {name}"))
        };
        Resetter::new(take("RESETS")?, take("SOCKETS")?, take("PEERS")?)
    }

    fn hook(&self, name: &'static str, attach_type: u32) -> Result<Hook> {
        let program = self.program(name)?.fd()?.as_fd().try_clone_to_owned()?;
        Ok(Hook {
            name,
            program,
            attach_type,
        })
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
            (Program::CgroupSockopt(program), _) => program.load(),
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

/// Creates aya's loader with `/sys/kernel/btf` hidden. Otherwise it parses all of the kernel's BTF,
/// which is slow and which these programs do not need.
fn loader<'a>() -> EbpfLoader<'a> {
    let without_btf = || {
        mount("none", "/sys/kernel/btf", "tmpfs", MountFlags::RDONLY, None)?;
        Ok(EbpfLoader::new())
    };
    with_private_mounts(without_btf).unwrap_or_else(|_| EbpfLoader::new())
}

//! Loads the embedded programs for a cgroup. Needs root.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::Mutex;
use std::{fs, thread};

use anyhow::{Context, Result, anyhow, bail};
use aya::maps::{CgroupArray, HashMap, Map, SkStorage};
use aya::programs::Program;
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use bytemuck::Zeroable;
use fence_common::settings::{Selection, Settings};
use fence_common::socket::PassedSocket;
use fence_common::table::{MAX_PINS, padded};
use fence_sys::bpf::Plain;
use fence_sys::ip_socket::Transport;
use fence_sys::netlink::route::localhost_interface;
use fence_wire::RunId;
use fence_wire::channel::Fd;
use fence_wire::helper::{Attachment, ListMaps, Loaded, Options, SharedMaps, UnixGuard};
use rustix::mount::{MountFlags, mount};

use super::btf::KernelLayout;
use super::catalog::{self, LoadWhen, NAME_CHECK, Subject, TRACEPOINTS};
use super::handover::{self, MapIds};
use super::hook::{self, Hook};
use super::manual::Source;
use super::resets::Resetter;
use super::security::{self, with_private_mounts};

static RUN_OBJECT: &[u8] = aya::include_bytes_aligned!("run.bpf.o");
static ATTACH_OBJECT: &[u8] = aya::include_bytes_aligned!("attach.bpf.o");

/// The inode that every kernel gives its initial PID namespace.
const INITIAL_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

/// The maps that only an attachment uses. A job gets the smallest, which are quicker to create.
const ATTACHMENT_MAPS: [&str; 5] = ["COVERAGE", "COVERED", "NAMESPACES", "SERVERS", "SPARED"];

/// More threads than this would only wait for the largest program.
const MAX_THREADS: usize = 4;

/// The loaded programs. Dropping this detaches the tracepoints, but the cgroup
/// programs stay attached.
pub struct Programs {
    ebpf: Ebpf,
    source: Source,
    layout: KernelLayout,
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
        layout: KernelLayout,
        options: Options,
    ) -> Result<Self> {
        let object = match subject {
            Subject::Job { .. } => RUN_OBJECT,
            Subject::Attachment(..) => ATTACH_OBJECT,
        };
        let settings = settings(id, cgroup, subject, &layout, options)?;
        let mut ebpf = create_maps(object, settings, subject, options)?;
        CgroupArray::try_from(map(&mut ebpf, "JOB")?)?.set(0, cgroup, 0)?;
        if let Some(targets) = subject.selective() {
            select(&mut ebpf, targets)?;
        }

        let source = Source::new(object, &ebpf)?;
        let mut security_hooks = None;
        verify_in_parallel(&mut ebpf, &catalog::names(subject, options), || {
            if options.filter_unix_sockets && security::has_bpf_module() {
                security_hooks = Some(source.security_hooks(&layout));
            }
        })?;
        let mut programs = Self {
            ebpf,
            source,
            layout,
            security_hooks,
            hooks: Vec::new(),
            passed_hooks: Vec::new(),
        };
        for (name, attach_type, when) in catalog::hooks(subject, options) {
            let hook = programs.hook(name, attach_type)?;
            match when {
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
            let program = self.ebpf.program_mut(name);
            verify(name, program.with_context(|| format!("no program {name}"))?)?;
            let hook = self.hook(name, attach_type)?;
            hook.attach(cgroup)?;
            self.hooks.push(hook);
        }
        Ok(())
    }

    /// Loads the programs that filter Unix sockets without the BPF LSM. They are linked to functions.
    pub fn load_unix_function_hooks(&self) -> Result<Vec<Hook>> {
        self.source.function_hooks(&self.layout)
    }

    /// Loads the cgroup programs that filter Unix sockets by the address that the caller gives.
    pub fn load_unix_address_hooks(&self) -> Result<Vec<Hook>> {
        // Every program that aya has loaded refers to the types of the whole object.
        let types = self.program("getsockopt")?.info()?.btf_id();
        let types = fence_sys::bpf::open_types(types.context("the programs have no BTF")?)?;
        self.source.address_hooks(&self.layout, types.as_fd())
    }

    /// Loads the program that refuses packet sockets to containers.
    pub fn load_packet_socket_hook(&self) -> Result<Hook> {
        self.source.packet_socket_hook(&self.layout)
    }

    /// Tells [`Self::passed_hooks`] that `socket`, which is bound to `port`, is passed to the job.
    pub fn mark_passed(&mut self, socket: &OwnedFd, protocol: Transport, port: u16) -> Result<()> {
        let mark = Plain(PassedSocket { port: port.into() });
        let marks = map(&mut self.ebpf, "PASSED")?;
        SkStorage::try_from(marks)?.insert(socket, mark, 0)?;
        if protocol == Transport::Tcp {
            let ports = map(&mut self.ebpf, "PASSED_PORTS")?;
            HashMap::try_from(ports)?.insert(port, 0_u8, 0)?;
        }
        Ok(())
    }

    /// What the supervisor is told of these programs.
    pub fn describe(&self, unix_guard: UnixGuard, options: Options) -> Result<Loaded> {
        let mut verification_costs = Vec::new();
        if options.verbose {
            verification_costs = self.verification_costs()?;
        }
        Ok(Loaded {
            maps: self.shared_maps()?,
            unix_guard,
            verification_costs,
        })
    }

    /// Each loaded program, with the number of instructions that the verifier walked for it.
    fn verification_costs(&self) -> Result<Vec<(String, u32)>> {
        let mut programs = Vec::new();
        for hook in self.hooks.iter().chain(&self.passed_hooks) {
            programs.push((hook.name, hook.program.as_fd()));
        }
        for (name, ..) in TRACEPOINTS {
            if let Ok(loaded) = self.program(name)?.fd() {
                programs.push((name, loaded.as_fd()));
            }
        }
        let cost = |(name, program)| {
            Ok((
                String::from(name),
                hook::property(program, "verified_insns")?,
            ))
        };
        programs.into_iter().map(cost).collect()
    }

    /// The maps that the supervisor fills and reads.
    fn shared_maps(&self) -> Result<SharedMaps> {
        let copy = |name| self.copy_map(name);
        Ok(SharedMaps {
            networks: copy("NETWORKS")?,
            ports: copy("PORTS")?,
            pins: copy("PINS")?,
            server_names: copy("SERVER_NAMES")?,
            peers: copy("PEERS")?,
            flows: copy("FLOWS")?,
            unix_names: copy("UNIX_NAMES")?,
            exempt: copy("EXEMPT")?,
            namespaces: copy("NAMESPACES")?,
            servers: copy("SERVERS")?,
            control: copy(".data.control")?,
            counters: copy(".data.counters")?,
            events: copy("EVENTS")?,
            denials: copy("DENIALS")?,
        })
    }

    pub fn list_maps(&self) -> Result<ListMaps> {
        Ok(ListMaps {
            steps: self.copy_map("STEPS")?,
            containers: self.copy_map("CONTAINERS")?,
            names: self.copy_map("NAMES")?,
        })
    }

    /// Has the maps that the next attachment needs last as long as any of the programs.
    pub fn prepare_handover(&self) -> Result<MapIds> {
        let mut ids = BTreeMap::new();
        for name in handover::SHARED.into_iter().chain(handover::READ_ONCE) {
            let Fd(map) = self.copy_map(name)?;
            for hook in &self.hooks {
                fence_sys::bpf::bind_map(hook.program.as_fd(), map.as_fd())?;
            }
            ids.insert(name.into(), hook::property(map.as_fd(), "map_id")?);
        }
        Ok(MapIds::new(ids))
    }

    fn copy_map(&self, name: &str) -> Result<Fd> {
        match self.ebpf.map(name) {
            Some(
                Map::Array(map)
                | Map::HashMap(map)
                | Map::LruHashMap(map)
                | Map::LpmTrie(map)
                | Map::RingBuf(map)
                | Map::SkStorage(map),
            ) => Ok(Fd::copy_of(map.fd())?),
            _ => bail!("no map {name}"),
        }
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

/// The constants that the programs are loaded with.
fn settings(
    id: &RunId,
    cgroup: BorrowedFd,
    subject: Subject,
    layout: &KernelLayout,
    options: Options,
) -> Result<Settings> {
    let mut settings = Settings {
        cgroup_id: rustix::fs::fstat(cgroup)?.st_ino,
        run: bytemuck::cast::<[u8; 32], _>(padded(id.to_string().as_bytes())),
        audit: options.audit.into(),
        localhost_interface: localhost_interface().unwrap_or(0),
        offsets: layout.offsets,
        ..Settings::zeroed()
    };
    let namespace = fs::metadata("/proc/self/ns/pid")?.ino();
    if namespace != INITIAL_PID_NAMESPACE {
        settings.pid_namespace = namespace as u32;
    }
    match subject {
        Subject::Job {
            has_passed_sockets,
            privileged_ports,
            ..
        } => {
            settings.passed_sockets = has_passed_sockets.into();
            settings.privileged_ports = privileged_ports.into();
        }
        Subject::Attachment(targets, _) => {
            settings.bus_group = targets.bus_group.unwrap_or(0);
            settings.root_cgroup_id = fs::metadata(&targets.hierarchy)?.ino();
        }
    }
    if let Some(targets) = subject.selective() {
        settings.selection = Selection {
            by_name: 1,
            host: targets.coverage.is_host.into(),
            wake_at_exec: targets.wake_at_exec.into(),
            zero: 0,
        };
    }
    Ok(settings)
}

/// Parses `object` and creates its maps. No program is in the kernel yet.
fn create_maps(
    object: &[u8],
    settings: Settings,
    subject: Subject,
    options: Options,
) -> Result<Ebpf> {
    let settings = Plain(settings);
    let mut loader = loader();
    if matches!(subject, Subject::Job { .. }) {
        for name in ATTACHMENT_MAPS {
            loader.map_max_entries(name, 1);
        }
    }
    for name in ["PINS", "SERVER_NAMES"] {
        loader.map_max_entries(name, options.pins.clamp(1, MAX_PINS));
    }
    loader
        .verifier_log_level(VerifierLogLevel::STATS)
        .override_global("SETTINGS", &settings, true);
    let created = match subject {
        Subject::Attachment(_, Some(handover)) => with_private_mounts(|| {
            for (name, path) in handover.pin_shared()? {
                loader.map_pin_path(name, path);
            }
            Ok(loader.load(object)?)
        }),
        _ => loader.load(object).map_err(Into::into),
    };
    created.context("cannot create the eBPF maps")
}

/// Tells the programs which of the processes in their cgroup they cover.
fn select(ebpf: &mut Ebpf, targets: &Attachment) -> Result<()> {
    let mut tree = HashMap::try_from(map(ebpf, "COVERAGE")?)?;
    for (key, node) in targets.coverage.nodes()? {
        tree.insert(Plain(key), Plain(node), 0)?;
    }
    let mut spared: HashMap<_, u32, u64> = HashMap::try_from(map(ebpf, "SPARED")?)?;
    for process in &targets.spared {
        spared.insert(process.pid, process.start_time, 0)?;
    }
    Ok(())
}

fn map<'a>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut Map> {
    ebpf.map_mut(name).with_context(|| format!("no map {name}"))
}

/// Verifying is most of fence's start-up, so threads share it, the slowest programs first. This thread
/// runs `meanwhile`, and then joins in.
fn verify_in_parallel(ebpf: &mut Ebpf, names: &[&str], meanwhile: impl FnOnce()) -> Result<()> {
    let mut queue = Vec::from_iter(ebpf.programs_mut().filter(|(name, _)| names.contains(name)));
    queue.sort_by_key(|(name, _)| catalog::slowness(name));
    let queue = Mutex::new(queue);
    let next = || queue.lock().ok()?.pop();
    let work = || -> Result<()> {
        while let Some((name, program)) = next() {
            verify(name, program)?;
        }
        Ok(())
    };
    let processors = rustix::thread::sched_getaffinity(None)?.count() as usize;
    thread::scope(|scope| {
        let others = Vec::from_iter((1..processors.min(MAX_THREADS)).map(|_| scope.spawn(work)));
        meanwhile();
        work()?;
        for other in others {
            other
                .join()
                .map_err(|_| anyhow!("the loader's thread panicked"))??;
        }
        Ok(())
    })
}

/// Has the kernel verify and load `program`. A tracepoint's is attached too.
fn verify(name: &str, program: &mut Program) -> Result<()> {
    let loaded = match (program, catalog::tracepoint_of(name)) {
        (Program::CgroupSkb(program), _) => program.load(),
        (Program::CgroupSock(program), _) => program.load(),
        (Program::CgroupSockAddr(program), _) => program.load(),
        (Program::CgroupSockopt(program), _) => program.load(),
        (Program::CgroupDevice(program), _) => program.load(),
        (Program::RawTracePoint(program), Some(tracepoint)) => program
            .load()
            .and_then(|()| program.attach(tracepoint).map(drop)),
        _ => bail!("the {name} program is of an unexpected type"),
    };
    loaded.with_context(|| format!("the kernel refused the {name} program"))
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

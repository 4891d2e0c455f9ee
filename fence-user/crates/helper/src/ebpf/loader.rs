//! Has the kernel create the maps and verify the embedded programs. Needs root.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::sync::Mutex;
use std::{fs, thread};

use anyhow::{Context, Result, anyhow, bail};
use aya::maps::Map;
use aya::programs::Program;
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use bytemuck::Zeroable;
use fence_common::settings::{Selection, Settings};
use fence_common::table::MAX_PINS;
use fence_sys::bpf::Plain;
use fence_sys::netlink::route::localhost_interface;
use fence_wire::helper::Options;
use rustix::mount::{MountFlags, mount};

use super::btf::KernelLayout;
use super::catalog::{self, Subject};
use super::objects::{Kind, Objects};
use super::security::with_private_mounts;

static RUN_OBJECT: &[u8] = aya::include_bytes_aligned!("run.bpf.o");
static ATTACH_OBJECT: &[u8] = aya::include_bytes_aligned!("attach.bpf.o");

/// The inode that every kernel gives its initial PID namespace.
const INITIAL_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

/// The maps that only an attachment uses. A job gets the smallest, which are quicker to create.
const ATTACHMENT_MAPS: [&str; 5] = ["COVERAGE", "COVERED", "NAMESPACES", "SERVERS", "SPARED"];

/// More threads than this would only wait for the largest program.
const MAX_THREADS: usize = 4;

/// The smallest table of pins. Sizes come in steps, so that similar policies can use one set of programs.
const MIN_PINS: u32 = 8192;

/// Everything that is fixed when programs are loaded.
pub struct Variant<'a> {
    pub(super) subject: Subject<'a>,
    pub(super) options: Options,
    pub(super) layout: KernelLayout,
    settings: Settings,
    pins: u32,
}

impl<'a> Variant<'a> {
    pub fn new(subject: Subject<'a>, options: Options, layout: KernelLayout) -> Result<Self> {
        Ok(Self {
            settings: settings(subject, &layout, options)?,
            pins: options.pins.clamp(MIN_PINS, MAX_PINS).next_power_of_two(),
            subject,
            options,
            layout,
        })
    }

    /// Within one build of fence, jobs with the same number can use the same programs.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        bytemuck::bytes_of(&self.settings).hash(&mut hasher);
        catalog::names(self.subject, self.options).hash(&mut hasher);
        (self.pins, self.options.filter_unix_sockets).hash(&mut hasher);
        hasher.finish()
    }

    pub(super) fn object(&self) -> &'static [u8] {
        match self.subject {
            Subject::Job { .. } => RUN_OBJECT,
            Subject::Attachment(..) => ATTACH_OBJECT,
        }
    }

    /// Makes a new set of maps and programs. Nothing is attached yet.
    pub fn load(&self) -> Result<Objects> {
        let mut ebpf = self.create_maps().context("cannot create the eBPF maps")?;
        let names = catalog::names(self.subject, self.options);
        verify_in_parallel(&mut ebpf, &names)?;

        let mut objects = Objects::default();
        for (name, program) in ebpf.programs().filter(|(name, _)| names.contains(name)) {
            objects.add(
                Kind::Program,
                name,
                program.fd()?.as_fd().try_clone_to_owned()?,
            );
        }
        for (name, map) in ebpf.maps() {
            let (Map::Array(map)
            | Map::CgroupArray(map)
            | Map::HashMap(map)
            | Map::LruHashMap(map)
            | Map::LpmTrie(map)
            | Map::RingBuf(map)
            | Map::SkStorage(map)) = map
            else {
                bail!("the map {name} is of an unexpected type");
            };
            objects.add(Kind::Map, name, map.fd().as_fd().try_clone_to_owned()?);
        }
        Ok(objects)
    }

    /// Parses the object and creates its maps. No program is in the kernel yet.
    fn create_maps(&self) -> Result<Ebpf> {
        let settings = Plain(self.settings);
        let mut loader = loader();
        if matches!(self.subject, Subject::Job { .. }) {
            for name in ATTACHMENT_MAPS {
                loader.map_max_entries(name, 1);
            }
        }
        for name in ["PINS", "SERVER_NAMES"] {
            loader.map_max_entries(name, self.pins);
        }
        loader
            .verifier_log_level(VerifierLogLevel::STATS)
            .override_global("SETTINGS", &settings, true);
        match self.subject {
            Subject::Attachment(_, Some(handover)) => with_private_mounts(|| {
                for (name, path) in handover.pin_shared()? {
                    loader.map_pin_path(name, path);
                }
                Ok(loader.load(self.object())?)
            }),
            _ => Ok(loader.load(self.object())?),
        }
    }
}

/// The constants that the programs are loaded with.
fn settings(subject: Subject, layout: &KernelLayout, options: Options) -> Result<Settings> {
    let mut settings = Settings {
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

/// Verifying is most of a first start, so threads share it, the slowest programs first.
fn verify_in_parallel(ebpf: &mut Ebpf, names: &[&str]) -> Result<()> {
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
        work()?;
        for other in others {
            other
                .join()
                .map_err(|_| anyhow!("the loader's thread panicked"))??;
        }
        Ok(())
    })
}

fn verify(name: &str, program: &mut Program) -> Result<()> {
    let loaded = match program {
        Program::CgroupSkb(program) => program.load(),
        Program::CgroupSock(program) => program.load(),
        Program::CgroupSockAddr(program) => program.load(),
        Program::CgroupSockopt(program) => program.load(),
        Program::CgroupDevice(program) => program.load(),
        Program::RawTracePoint(program) => program.load(),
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

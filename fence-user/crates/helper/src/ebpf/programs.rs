//! A set of programs and maps, as one run uses it.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result};
use aya::maps::{Array, CgroupArray, HashMap, SkStorage};
use fence_common::settings::Owner;
use fence_common::socket::PassedSocket;
use fence_common::table::padded;
use fence_sys::bpf::{self, Plain};
use fence_sys::ip_socket::Transport;
use fence_wire::RunId;
use fence_wire::channel::Fd;
use fence_wire::helper::{Attachment, ListMaps, Loaded, SharedMaps, UnixGuard};

use super::catalog::{self, LoadWhen};
use super::handover::{self, MapIds};
use super::hook::{self, Hook};
use super::loader::Variant;
use super::loans::Loans;
use super::manual::Manual;
use super::objects::{Kind, Objects};
use super::resets::Resetter;

/// Dropping this detaches the tracepoints, unless the set is kept. The cgroup programs stay attached.
pub struct Programs<'a> {
    variant: Variant<'a>,
    objects: Objects,
    loans: Loans,
    /// For the fenced cgroup.
    pub hooks: Vec<Hook>,
    /// For each cgroup that made a socket which is passed to the job.
    pub passed_hooks: Vec<Hook>,
    /// A job's program that does nothing. See [`crate::pool`].
    pub witness: Option<Hook>,
}

impl<'a> Programs<'a> {
    /// Gives `objects`, whose maps are empty, to the run `id`.
    pub fn new(
        variant: Variant<'a>,
        objects: Objects,
        id: &RunId,
        cgroup: BorrowedFd,
    ) -> Result<Self> {
        let (subject, options) = (variant.subject, variant.options);
        let mut programs = Self {
            variant,
            objects,
            loans: Loans::new()?,
            hooks: Vec::new(),
            passed_hooks: Vec::new(),
            witness: None,
        };
        programs.set_owner(id, cgroup)?;
        if let Some(targets) = subject.selective() {
            programs.select(targets)?;
        }
        for (name, tracepoint) in catalog::tracepoints(subject, options) {
            if !programs.objects.has(Kind::Link, name) {
                let program = programs.objects.get(Kind::Program, name)?;
                let link = bpf::link_to_tracepoint(program, tracepoint)
                    .with_context(|| format!("cannot attach the {name} program"))?;
                programs.objects.add(Kind::Link, name, link);
            }
        }
        for (name, attach_type, when) in catalog::hooks(subject, options) {
            let hook = Hook {
                name,
                program: programs.objects.copy(Kind::Program, name)?,
                attach_type,
            };
            match when {
                LoadWhen::ForPassedSockets => programs.passed_hooks.push(hook),
                LoadWhen::ForReuse => programs.witness = Some(hook),
                _ => programs.hooks.push(hook),
            }
        }
        Ok(programs)
    }

    fn set_owner(&self, id: &RunId, cgroup: BorrowedFd) -> Result<()> {
        let owner = Owner {
            cgroup_id: rustix::fs::fstat(cgroup)?.st_ino,
            run: bytemuck::cast::<[u8; 32], _>(padded(id.to_string().as_bytes())),
        };
        let mut data: Array<_, Plain<Owner>> = self.objects.map(".data.owner")?;
        data.set(0, Plain(owner), 0)?;
        let mut job: CgroupArray<_> = self.objects.map("JOB")?;
        Ok(job.set(0, cgroup, 0)?)
    }

    /// Tells the programs which of the processes in their cgroup they cover.
    fn select(&self, targets: &Attachment) -> Result<()> {
        let mut tree: HashMap<_, _, _> = self.objects.map("COVERAGE")?;
        for (key, node) in targets.coverage.nodes()? {
            tree.insert(Plain(key), Plain(node), 0)?;
        }
        let mut spared: HashMap<_, u32, u64> = self.objects.map("SPARED")?;
        for process in &targets.spared {
            spared.insert(process.pid, process.start_time, 0)?;
        }
        Ok(())
    }

    /// The programs that filter Unix and packet sockets. They are loaded when first asked for.
    pub fn manual(&mut self) -> Manual<'_> {
        Manual {
            object: self.variant.object(),
            layout: &self.variant.layout,
            objects: &mut self.objects,
        }
    }

    /// Tells [`Self::passed_hooks`] that `socket`, which is bound to `port`, is passed to the job.
    pub fn mark_passed(&self, socket: &OwnedFd, protocol: Transport, port: u16) -> Result<()> {
        let mut marks: SkStorage<_, _> = self.objects.map("PASSED")?;
        marks.insert(socket, Plain(PassedSocket { port: port.into() }), 0)?;
        if protocol == Transport::Tcp {
            let mut ports: HashMap<_, _, _> = self.objects.map("PASSED_PORTS")?;
            ports.insert(port, 0_u8, 0)?;
        }
        Ok(())
    }

    /// What the supervisor is told of these programs.
    pub fn describe(&self, unix_guard: UnixGuard) -> Result<Loaded> {
        let mut verification_costs = Vec::new();
        if self.variant.options.verbose {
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
        for (name, _) in catalog::tracepoints(self.variant.subject, self.variant.options) {
            programs.push((name, self.objects.get(Kind::Program, name)?));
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
        let lend = |name| self.lend(name);
        Ok(SharedMaps {
            networks: lend("NETWORKS")?,
            ports: lend("PORTS")?,
            pins: lend("PINS")?,
            server_names: lend("SERVER_NAMES")?,
            peers: lend("PEERS")?,
            flows: lend("FLOWS")?,
            unix_names: lend("UNIX_NAMES")?,
            exempt: lend("EXEMPT")?,
            namespaces: lend("NAMESPACES")?,
            servers: lend("SERVERS")?,
            control: lend(".data.control")?,
            counters: lend(".data.counters")?,
            events: lend("EVENTS")?,
            denials: lend("DENIALS")?,
        })
    }

    pub fn list_maps(&self) -> Result<ListMaps> {
        Ok(ListMaps {
            steps: self.lend("STEPS")?,
            containers: self.lend("CONTAINERS")?,
            names: self.lend("NAMES")?,
        })
    }

    fn lend(&self, map: &str) -> Result<Fd> {
        self.loans.lend(self.objects.get(Kind::Map, map)?).map(Fd)
    }

    /// Has the maps that the next attachment needs last as long as any of the programs.
    pub fn prepare_handover(&self) -> Result<MapIds> {
        let mut ids = BTreeMap::new();
        for name in handover::SHARED.into_iter().chain(handover::READ_ONCE) {
            let map = self.objects.get(Kind::Map, name)?;
            for hook in &self.hooks {
                bpf::bind_map(hook.program.as_fd(), map)?;
            }
            ids.insert(name.into(), bpf::map_info(map)?.id);
        }
        Ok(MapIds::new(ids))
    }

    pub fn resetter(&self) -> Result<Resetter> {
        Resetter::new(&self.objects)
    }

    /// The set, unless some process still has one of the maps that the supervisor was given.
    pub fn into_returned(self) -> Option<Objects> {
        self.loans.are_all_closed().then_some(self.objects)
    }
}

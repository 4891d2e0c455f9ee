//! The host's name service daemons, which a target of `fence attach` could ask instead of fence's resolver.

use std::fs::File;

use anyhow::Result;
use fence_common::table::UnixRole;
use fence_core::receipt::{Limit, Mode, limits};
use fence_core::warning::Warning;
use fence_wire::helper::UnixGuard;

use super::bus::{BUS_SOCKETS, Bus, BusCloser};
use crate::net::dns::HostFiles;
use crate::net::kernel::KernelMaps;
use crate::os::name_service::{NSSWITCH, relies_on_resolved};

/// The sockets that the C library asks before it sends a query. If it cannot connect, it goes on to DNS.
const RESOLVED_SOCKET: &str = "/run/systemd/resolve/io.systemd.Resolve";
const NSCD_SOCKETS: [&str; 2] = ["/var/run/nscd/socket", "/run/nscd/socket"];

const NO_DNS: &str = "Add `dns` after `resolve` in the hosts line of /etc/nsswitch.conf.";
const NO_HOOK: &str = "To close it, put it under InaccessiblePaths= in the unit, or use a kernel that runs BPF programs on security hooks, with /sys/fs/bpf writable.";

/// The daemons that would look up a name for the target, unseen by fence's resolver.
pub struct NameService {
    mode: Mode,
    has_resolved: bool,
    has_nscd: bool,
    /// Whether the target's C library would ask resolved and never DNS.
    needs_resolved: bool,
    bus: Bus,
}

/// A daemon that the target can still ask, and how to change that.
struct Opening<'a> {
    daemon: &'static str,
    fix: &'a str,
}

/// The part of finding the [`NameService`] that needs root. It reads none of the target's files.
pub struct OpenedNameService {
    mode: Mode,
    has_resolved: bool,
    has_nscd: bool,
    nsswitch: Option<File>,
    bus: BusCloser,
}

impl OpenedNameService {
    pub fn open(files: &HostFiles, mode: Mode) -> Result<Self> {
        let has = |socket: &&str| files.find(socket).is_some();
        Ok(Self {
            mode,
            has_resolved: has(&RESOLVED_SOCKET),
            has_nscd: NSCD_SOCKETS.iter().any(has),
            nsswitch: files
                .find(NSSWITCH)
                .and_then(|found| HostFiles::open(&found)),
            bus: BusCloser::start(mode)?,
        })
    }

    /// Unless this is an audit, has the system bus refuse lookups to covered processes.
    pub fn prepare(self) -> Result<NameService> {
        Ok(NameService {
            mode: self.mode,
            has_resolved: self.has_resolved,
            has_nscd: self.has_nscd,
            needs_resolved: relies_on_resolved(&HostFiles::text(self.nsswitch)),
            bus: self.bus.close()?,
        })
    }
}

impl NameService {
    /// An audit leaves the daemons' sockets open where no name would resolve without them.
    pub fn closes_sockets(&self) -> bool {
        !(self.mode == Mode::Audit && self.needs_resolved)
    }

    pub fn bus_group(&self) -> Option<u32> {
        self.bus.group
    }

    /// The sockets on which a new connection can look up no name, though an earlier one still can.
    pub fn closed_sockets(&self) -> Vec<String> {
        let mut sockets = Vec::new();
        if self.bus.offers_lookups && self.bus.open.is_none() {
            sockets.extend(BUS_SOCKETS);
        }
        if self.closes_sockets() {
            sockets.extend(NSCD_SOCKETS);
            sockets.push(RESOLVED_SOCKET);
        }
        sockets.into_iter().map(String::from).collect()
    }

    pub fn install(&self, maps: &mut KernelMaps) -> Result<()> {
        for socket in BUS_SOCKETS {
            maps.set_unix_role(socket.as_bytes(), UnixRole::SYSTEM_BUS)?;
        }
        if self.closes_sockets() {
            for socket in NSCD_SOCKETS.iter().chain([&RESOLVED_SOCKET]) {
                maps.set_unix_role(socket.as_bytes(), UnixRole::LOOKUP_DAEMON)?;
            }
        }
        Ok(())
    }

    /// The limit to report if the target can still ask a daemon. Warns of it, unless all that is
    /// open is the bus in an audit, which nobody needs to act on.
    pub fn bypass(&self, guard: &UnixGuard, warnings: &mut Vec<Warning>) -> Option<Limit> {
        if self.needs_resolved && self.closes_sockets() {
            warnings.push(Warning::SetUp(format!(
                "No name will resolve, since the socket of systemd-resolved is closed. {NO_DNS}"
            )));
        }
        let mut openings = self.open_sockets(guard);
        let needs_action = !openings.is_empty() || self.mode != Mode::Audit;
        openings.extend(self.bus.open.as_deref().map(|fix| Opening {
            daemon: "the system bus",
            fix,
        }));
        if openings.is_empty() {
            return None;
        }
        let daemons = Vec::from_iter(openings.iter().map(|opening| opening.daemon));
        let mut fixes = Vec::from_iter(openings.iter().map(|opening| opening.fix));
        fixes.dedup();
        let limit = limits::resolver_bypass(&daemons.join(" and of "), &fixes.join(" "));
        if needs_action {
            warnings.push(Warning::SetUp(limit.text.clone()));
        }
        Some(limit)
    }

    fn open_sockets(&self, guard: &UnixGuard) -> Vec<Opening<'static>> {
        let fix = if self.closes_sockets() {
            NO_HOOK
        } else {
            NO_DNS
        };
        // A link gets round a filter by address. resolved then hangs up, since the programs hide the
        // client's credentials from it, but nscd does not ask for those.
        let daemons = [
            (
                "systemd-resolved",
                self.has_resolved && matches!(guard, UnixGuard::Absent(_)),
            ),
            ("nscd", self.has_nscd && *guard != UnixGuard::Active),
        ];
        let open = daemons.into_iter().filter(|(_, is_open)| *is_open);
        open.map(|(daemon, _)| Opening { daemon, fix }).collect()
    }
}

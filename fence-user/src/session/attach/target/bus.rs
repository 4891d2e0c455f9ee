//! Keeps an attachment's processes from looking up names through systemd-resolved's D-Bus service.
//!
//! The bus applies its rules by a client's groups, and the eBPF programs tell it that each covered
//! client is in [`GROUP`]. A rule refuses that group the methods that look up a name. The group has no
//! members, so it and the rule affect nothing once fence has detached, and are left in place.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use fence_core::receipt::Mode;
use fence_sys::program;
use fence_wire::child::{Child, Fork};
use nix::unistd::{Gid, Group};
use serde::{Deserialize, Serialize};

use crate::os::owner::replace;

/// The names under which the system bus's socket may be bound.
pub const BUS_SOCKETS: [&str; 2] = [
    "/run/dbus/system_bus_socket",
    "/var/run/dbus/system_bus_socket",
];
const RESOLVED_PROGRAM: &str = "/usr/lib/systemd/systemd-resolved";
const RESOLVED_DIRECTORY: &str = "/run/systemd/resolve";

const GROUP: &str = "fence-attached";
const RULE_DIRECTORY: &str = "/etc/dbus-1/system.d";
const RULE_FILE: &str = "fence-attached.conf";
const INTERFACE: &str = "org.freedesktop.resolve1.Manager";
const LOOKUP_METHODS: [&str; 4] = [
    "ResolveAddress",
    "ResolveHostname",
    "ResolveRecord",
    "ResolveService",
];

/// What the system bus does with the lookups of covered processes.
#[derive(Serialize, Deserialize)]
pub struct Bus {
    /// The group that it is to see them in.
    pub group: Option<u32>,
    /// If it answers them, how to change that.
    pub open: Option<String>,
    /// Whether resolved is on the bus, or could be.
    pub offers_lookups: bool,
}

/// Closing the bus takes root, and changes the host. So a child keeps root for it, and does nothing
/// until the supervisor has found the policy sound.
pub enum BusCloser {
    Child(Child<(), Bus>),
    /// There is nothing to change.
    Settled(Bus),
}

impl BusCloser {
    /// Call it as root.
    pub fn start(mode: Mode) -> Result<Self> {
        if mode == Mode::Audit {
            return Ok(Self::Settled(Bus::left_open()));
        }
        if !could_offer_lookups() {
            return Ok(Self::Settled(Bus::close_lookups()));
        }
        let child = Fork::named(c"fence-bus").start(|supervisor| {
            supervisor.receive()?;
            Ok(supervisor.send(&Bus::close_lookups())?)
        })?;
        Ok(Self::Child(child))
    }

    pub fn close(self) -> Result<Bus> {
        match self {
            Self::Settled(bus) => Ok(bus),
            Self::Child(child) => {
                let closed = child
                    .channel()
                    .send(&())
                    .and_then(|()| child.channel().receive());
                closed.context("the process that closes the system bus has ended")
            }
        }
    }
}

impl Bus {
    /// An audit refuses nothing, and leaves the host as it is.
    fn left_open() -> Self {
        let is_offered = bus_is_running() && Path::new(RESOLVED_DIRECTORY).exists();
        Self {
            group: None,
            offers_lookups: is_offered,
            open: is_offered.then(|| "fence refuses those when it enforces.".into()),
        }
    }

    fn close_lookups() -> Self {
        let is_offered = could_offer_lookups();
        let failure = is_offered.then(install_rule).and_then(Result::err);
        Self {
            group: find_group().map(Gid::as_raw),
            offers_lookups: is_offered,
            open: failure.map(|error| format!("fence could not close that: {error:#}.")),
        }
    }
}

/// The bus or resolved may be started later.
fn could_offer_lookups() -> bool {
    let exists = |path: &str| Path::new(path).exists();
    let has_bus = bus_is_running() || exists(RULE_DIRECTORY);
    has_bus && (exists(RESOLVED_DIRECTORY) || exists(RESOLVED_PROGRAM))
}

fn bus_is_running() -> bool {
    BUS_SOCKETS.iter().any(|socket| Path::new(socket).exists())
}

fn install_rule() -> Result<()> {
    let group = ensure_group()?;
    write_rule().with_context(|| {
        format!("cannot write {RULE_DIRECTORY}/{RULE_FILE}, so attach once with /etc writable")
    })?;
    if !bus_is_running() {
        return Ok(());
    }
    const BUS: &str = "org.freedesktop.DBus";
    let reload = [BUS, "/org/freedesktop/DBus", BUS, "ReloadConfig"];
    ensure!(
        succeeds(call(&reload)?)?,
        "the bus did not reload its rules, so run `systemctl reload dbus`, and attach again"
    );
    ensure!(
        !answers_lookups_of(group)?,
        "the bus ignores {RULE_FILE}, so use dbus 1.14 or later, and remove any rule that allows a user all of resolved"
    );
    Ok(())
}

fn find_group() -> Option<Gid> {
    Some(Group::from_name(GROUP).ok()??.gid)
}

/// The bus ignores a rule for a group that does not exist.
fn ensure_group() -> Result<Gid> {
    if let Some(group) = find_group() {
        return Ok(group);
    }
    // This fails too if another attachment has just made the group, so only the result counts.
    let _ = program::command("groupadd")
        .and_then(|mut groupadd| groupadd.args(["--system", GROUP]).output());
    find_group()
        .with_context(|| format!("there is no group {GROUP}, so run `groupadd --system {GROUP}`"))
}

fn write_rule() -> std::io::Result<()> {
    let deny =
        |method| format!("    <deny send_interface=\"{INTERFACE}\" send_member=\"{method}\"/>\n");
    let rule = format!(
        "<!-- Written by `fence attach`, whose targets the bus sees in this group. -->\n\
         <busconfig>\n  <policy group=\"{GROUP}\">\n{}  </policy>\n</busconfig>\n",
        LOOKUP_METHODS.map(deny).concat()
    );
    let path = Path::new(RULE_DIRECTORY).join(RULE_FILE);
    if fs::read_to_string(&path).is_ok_and(|present| present == rule) {
        return Ok(());
    }
    fs::create_dir_all(RULE_DIRECTORY)?;
    replace(&path, rule.as_bytes(), Some(Permissions::from_mode(0o644)))
}

/// Tries a lookup as a member of `group`. resolved answers for `localhost` without a query.
fn answers_lookups_of(group: Gid) -> Result<bool> {
    let mut lookup = call(&[
        "org.freedesktop.resolve1",
        "/org/freedesktop/resolve1",
        INTERFACE,
    ])?;
    lookup.args(["ResolveHostname", "isit", "0", "localhost", "0", "0"]);
    lookup.gid(group.as_raw());
    succeeds(lookup)
}

fn call(arguments: &[&str]) -> Result<Command> {
    let mut busctl = program::command("busctl").context("install busctl")?;
    busctl.args(["--auto-start=no", "call"]).args(arguments);
    Ok(busctl)
}

fn succeeds(mut busctl: Command) -> Result<bool> {
    let output = busctl.output().context("cannot run busctl")?;
    Ok(output.status.success())
}

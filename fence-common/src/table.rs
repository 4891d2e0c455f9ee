//! Keys and values of the kernel's tables.

use bytemuck::{Pod, Zeroable};

use crate::address::{Address, Target};
use crate::coverage::CgroupId;
use crate::lists::{ListId, State};

/// An attachment takes over the maps of an earlier one only if both have the same number here.
/// Raise it with every change to what their keys and values hold. A test notices changes to the types.
pub const LAYOUT: u32 = 1;

/// Addresses that can be pinned at once, and (address, name) pairs likewise.
pub const MAX_PINS: u32 = 65_536;
/// Destinations whose bytes can be counted at once.
pub const MAX_PEERS: u32 = 16_384;
/// Queries that can wait for the resolver at once.
pub const MAX_WAITING_QUERIES: u32 = 32_768;

/// Identifies a port class: a set of port ranges, each with its [`Access`]. Zero is the empty set.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct ClassId(pub u32);

/// Identifies a host name that the resolver pinned. Zero is no name.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct NameId(pub u32);

impl NameId {
    pub const NONE: Self = Self(0);
    /// For a connection that was open before fence attached, whose name nobody saw.
    pub const UNSEEN: Self = Self(u32::MAX);
}

/// What a class says about one port.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Access(u32);

impl Access {
    pub const UNLISTED: Self = Self(0);
    pub const OPEN: Self = Self(1);
    /// Open if the TLS SNI or HTTP host in the first bytes is a name that resolved to this address.
    pub const CHECKED: Self = Self(2);
    pub const DENIED: Self = Self(3);
}

/// Key of the port trie. Big-endian, since a range is stored as prefixes of it.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct PortKey {
    class: u32,
    protocol: u16,
    port: u16,
}

impl PortKey {
    pub const BITS: u32 = 64;

    #[inline(always)]
    pub const fn new(class: ClassId, protocol: u16, port: u16) -> Self {
        Self {
            class: class.0.to_be(),
            protocol: protocol.to_be(),
            port: port.to_be(),
        }
    }
}

/// Key of the address rules and of the pins, which each list has its own of.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
pub struct AddressKey {
    pub list: ListId,
    address: [u32; 4],
}

impl AddressKey {
    pub const BITS: u32 = 32 + 128;

    #[inline(always)]
    pub fn new(list: ListId, address: &Address) -> Self {
        Self {
            list,
            address: address.words(),
        }
    }
}

/// What the address rules say about a prefix.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Network {
    pub class: ClassId,
    /// Non-zero for loopback and this host's own addresses.
    pub local: u32,
}

/// An address that listed names resolved to.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Pin {
    /// The ports of all those names together.
    pub class: ClassId,
    /// The name that resolved here last.
    pub name: NameId,
    /// `CLOCK_MONOTONIC`, in nanoseconds. The kernel writes it.
    pub last_used: u64,
}

/// A host name in lower case, padded with zeros.
pub type NameBytes = [u8; 256];

/// `bytes` as a key of fixed size, padded with zeros.
pub fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    core::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0))
}

/// Key of the table of names that resolved to an address.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct ServerNameKey {
    pub address: Address,
    pub name: NameBytes,
    pub list: ListId,
    pub zero: u32,
}

/// One name of a pinned address, and the ports of that name alone.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct AllowedServerName {
    pub class: ClassId,
    pub name: NameId,
    // The programs do not read the rest. It lets the next attachment take the pin over.
    /// The name that was looked up, if that is another than `name`.
    pub asked: NameId,
    /// In seconds. `u32::MAX` for a name of the hosts file.
    pub ttl: u32,
    /// When it was last looked up, to within a minute: `CLOCK_MONOTONIC`, in nanoseconds.
    pub since: u64,
}

/// A destination that the job was allowed, under one name.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct PeerKey {
    pub target: Target,
    pub name: NameId,
    /// Under `fence attach`, where the connections come from, since that decides their list.
    pub cgroup: CgroupId,
}

impl PeerKey {
    #[inline(always)]
    pub const fn new(target: Target, name: NameId, cgroup: CgroupId) -> Self {
        Self {
            target,
            name,
            cgroup,
        }
    }
}

/// The traffic of all connections to one [`PeerKey`].
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct PeerStats {
    pub sent: u64,
    pub received: u64,
    /// Connections made under an earlier generation of the policy than this are reset.
    pub valid_from: u32,
    /// Like `valid_from`, but only for connections whose first bytes gave the name. One that gave
    /// no name may have been meant for another name on the same address.
    pub named_valid_from: u32,
}

/// A query or connection that the hooks sent to the resolver.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct FlowKey {
    pub client: Target,
    /// The DNS message id over UDP; zero over TCP.
    pub id: u64,
}

/// The process that sent a [`FlowKey`]'s query.
pub type Flow = ProcessStamp;

/// A peer that sent a datagram to one of the job's sockets, and so may be answered from it.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct CallerKey {
    pub cookie: u64,
    pub peer: Target,
}

/// The name that a Unix socket was bound to, padded with zeros.
pub type UnixName = [u8; 128];

/// Why the programs know a [`UnixName`].
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
pub struct UnixRole(u8);

impl UnixRole {
    /// Any other socket. With an `Option` in its place, the compiler reads a register that it never
    /// set, which the verifier refuses.
    pub const NONE: Self = Self(0);
    /// A socket of the host that the policy opens to a job.
    pub const LISTED: Self = Self(1);
    /// The socket of a daemon that looks up names, which `fence attach` closes.
    pub const LOOKUP_DAEMON: Self = Self(2);
    /// The system bus, which `fence attach` tells which of its clients are covered.
    pub const SYSTEM_BUS: Self = Self(3);
}

/// The number of consecutive ports that the resolver listens on. A socket's queries to different
/// DNS servers are redirected to different ports, so that each reply's source can be rewritten to
/// the right server.
pub const STUB_PORTS: usize = 8;
/// The offset of the proxy's TCP port among those ports. Over TCP the resolver uses only the first.
pub const PROXY_SLOT: u16 = 1;
/// The offset of the first route's TCP port. The others follow it.
pub const ROUTE_SLOT: u16 = PROXY_SLOT + 1;

/// What the supervisor tells the programs while they run.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Control {
    /// The cookie of the network namespace in which the resolver listens.
    pub network_namespace: u64,
    /// Goes up with each reload of the policy.
    pub generation: u32,
    /// The first of the resolver's ports.
    pub stub_port: u16,
    /// Non-zero if the resolver listens on `::1` as well as `127.0.0.1`.
    pub stub_v6: u16,
    /// The ports on which the job accepts inbound traffic from the network.
    pub listen: ClassId,
    /// How many ports, from [`ROUTE_SLOT`] on, serve the routes of `secrets` and `repos`.
    pub route_ports: u32,
    /// The servers of `resolv.conf`.
    pub name_servers: [Address; 4],
    /// Where the matcher of [`crate::lists`] starts.
    pub matcher: State,
    pub zero: u32,
    /// How many of [`Counters::denials_lost`] are on record. The next attachment records the rest.
    pub losses_recorded: u64,
}

/// What the programs count.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Counters {
    /// Denials that did not fit in their ring.
    pub denials_lost: u64,
    /// Other events that did not fit, and connections whose bytes are not counted.
    pub details_lost: u64,
    /// Datagrams sent to the resolver.
    pub queries: u64,
    /// Entries added to the `PEERS` map.
    pub peers: u64,
    /// When the supervisor was last woken for a non-urgent event.
    pub last_wake: u64,
}

/// A pid and a time, which together identify the command that the process was running.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct ProcessStamp {
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    pub time: u64,
    /// In the supervisor's PID namespace.
    pub pid: u32,
    /// Set only under `fence attach`.
    pub cgroup: CgroupId,
}

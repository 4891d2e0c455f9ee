//! The maps, and safe accessors for them.

use core::ffi::c_void;
use core::intrinsics::{AtomicOrdering, atomic_xadd};
use core::ptr;

use aya_ebpf::bindings::bpf_map_type::BPF_MAP_TYPE_SK_STORAGE;
use aya_ebpf::bindings::{BPF_F_NO_PREALLOC, BPF_NOEXIST, BPF_SK_STORAGE_GET_F_CREATE, bpf_sock};
use aya_ebpf::helpers::{
    bpf_get_current_cgroup_id, bpf_ktime_get_coarse_ns, bpf_ktime_get_ns, bpf_sk_storage_get,
};
use aya_ebpf::macros::{btf_map, map};
use aya_ebpf::maps::lpm_trie::Key;
use aya_ebpf::maps::{CgroupArray, HashMap, LpmTrie, LruHashMap, RingBuf};
use fence_common::address::{Address, Target};
use fence_common::coverage::{MAX_NODES, NamespaceStatus, Node, NodeKey};
use fence_common::event::RingSizes;
use fence_common::lists::ListId;
use fence_common::settings::{Owner, Settings};
use fence_common::socket::{PassedSocket, SocketState, Status};
use fence_common::table::{
    Access, AddressKey, AllowedServerName, CallerKey, ClassId, Control, Counters, Flow, FlowKey,
    MAX_PEERS, MAX_PINS, MAX_WAITING_QUERIES, NameId, Network, PeerKey, PeerStats, Pin, PortKey,
    ServerNameKey, UnixName, UnixRole,
};
use fence_common::verdict::Tables;

pub const SPARSE: u32 = BPF_F_NO_PREALLOC;
pub const RING_SIZES: RingSizes = if attached() {
    RingSizes::OF_ATTACHMENT
} else {
    RingSizes::OF_JOB
};

#[map]
static NETWORKS: LpmTrie<AddressKey, Network> = LpmTrie::with_max_entries(1 << 20, SPARSE);
#[map]
static PORTS: LpmTrie<PortKey, Access> = LpmTrie::with_max_entries(1 << 20, SPARSE);
#[map]
static PINS: HashMap<AddressKey, Pin> = HashMap::with_max_entries(MAX_PINS, SPARSE);
#[map]
pub static SERVER_NAMES: HashMap<ServerNameKey, AllowedServerName> =
    HashMap::with_max_entries(MAX_PINS, SPARSE);
#[map]
static PEERS: HashMap<PeerKey, PeerStats> = HashMap::with_max_entries(MAX_PEERS, SPARSE);
/// The supervisor removes each entry when it reads the query.
#[map]
pub static FLOWS: HashMap<FlowKey, Flow> = HashMap::with_max_entries(MAX_WAITING_QUERIES, SPARSE);
#[map]
pub static CALLERS: LruHashMap<CallerKey, u8> = LruHashMap::with_max_entries(2048, 0);
#[map]
pub static UNIX_NAMES: HashMap<UnixName, UnixRole> = HashMap::with_max_entries(1024, SPARSE);
/// The ids of cgroups that hold the host's own resolvers, if an attachment's target contains any.
#[map]
static EXEMPT: HashMap<u64, u8> = HashMap::with_max_entries(64, SPARSE);
#[map]
pub static COVERAGE: HashMap<NodeKey, Node> = HashMap::with_max_entries(MAX_NODES, SPARSE);
/// The processes that an attachment leaves out, though not their children. The value is the start time
/// in clock ticks since boot, which keeps a later process with the same pid from passing for one.
#[map]
pub static SPARED: HashMap<u32, u64> = HashMap::with_max_entries(64, SPARSE);
/// Whether a cgroup is covered, by its id, once `COVERAGE` has said.
#[map]
pub static COVERED: LruHashMap<u64, u8> = LruHashMap::with_max_entries(4096, 0);
/// The network namespaces of an attachment's processes, by cookie, except the supervisor's own.
#[map]
pub static NAMESPACES: HashMap<u64, NamespaceStatus> = HashMap::with_max_entries(4096, SPARSE);
/// In an attached audit, the server that each query of `FLOWS` was addressed to.
#[map]
pub static SERVERS: LruHashMap<FlowKey, Address> = LruHashMap::with_max_entries(4096, 0);
/// The ports of the TCP sockets that were passed to the job.
#[map]
pub static PASSED_PORTS: HashMap<u16, u8> = HashMap::with_max_entries(256, SPARSE);
#[map]
pub static JOB: CgroupArray = CgroupArray::with_max_entries(1, 0);
#[map]
pub static EVENTS: RingBuf = RingBuf::with_byte_size(RING_SIZES.details, 0);
#[map]
pub static DENIALS: RingBuf = RingBuf::with_byte_size(RING_SIZES.denials, 0);
#[map]
pub static RESETS: RingBuf = RingBuf::with_byte_size(1 << 16, 0);

/// A socket storage map. Declared here because aya's type works with only one kind of program.
#[repr(C)]
struct SocketStorage<const WORDS: usize> {
    r#type: *const [i32; BPF_MAP_TYPE_SK_STORAGE as usize],
    map_flags: *const [i32; SPARSE as usize],
    key: *const i32,
    value: *const [u64; WORDS],
}

// SAFETY: the pointers only carry types to the loader, and are never followed.
unsafe impl<const WORDS: usize> Sync for SocketStorage<WORDS> {}

impl<const WORDS: usize> SocketStorage<WORDS> {
    const NEW: Self = Self {
        r#type: ptr::null(),
        map_flags: ptr::null(),
        key: ptr::null(),
        value: ptr::null(),
    };

    #[inline(always)]
    fn get<T: bytemuck::Pod>(&self, socket: *mut bpf_sock, create: bool) -> Option<&'static mut T> {
        const { assert!(size_of::<T>() == WORDS * 8) };
        let map = ptr::from_ref(self).cast_mut().cast::<c_void>();
        let flags = u64::from(BPF_SK_STORAGE_GET_F_CREATE) * u64::from(create);
        // SAFETY: the storage has the size of `T`, starts as zeros, and outlives the program.
        unsafe {
            bpf_sk_storage_get(map, socket.cast(), ptr::null_mut(), flags)
                .cast::<T>()
                .as_mut()
        }
    }
}

#[btf_map]
static SOCKETS: SocketStorage<{ size_of::<SocketState>() / 8 }> = SocketStorage::NEW;
#[btf_map]
static PASSED: SocketStorage<{ size_of::<PassedSocket>() / 8 }> = SocketStorage::NEW;

// The loader makes a map of each section. Unlike an array, it takes no lookup, which is also less to verify.
#[unsafe(no_mangle)]
#[unsafe(link_section = ".data.control")]
// SAFETY: `Control` is plain data.
static mut CONTROL: Control = unsafe { core::mem::zeroed() };
#[unsafe(no_mangle)]
#[unsafe(link_section = ".data.counters")]
// SAFETY: `Counters` is plain data.
static mut COUNTERS: Counters = unsafe { core::mem::zeroed() };
#[unsafe(no_mangle)]
#[unsafe(link_section = ".data.owner")]
// SAFETY: `Owner` is plain data.
static mut OWNER: Owner = unsafe { core::mem::zeroed() };

#[unsafe(no_mangle)]
// SAFETY: `Settings` is plain data.
static SETTINGS: Settings = unsafe { core::mem::zeroed() };

/// Reads a field of the loader's settings. The verifier knows its value, and skips dead branches.
macro_rules! setting {
    ($($field:ident).+) => {
        $crate::programs::maps::read_setting(&$crate::programs::maps::settings().$($field).+)
    };
}
pub(super) use setting;

#[inline(always)]
pub fn settings() -> &'static Settings {
    &SETTINGS
}

#[inline(always)]
pub fn read_setting<T: Copy>(field: &'static T) -> T {
    // SAFETY: a valid reference. Volatile, since the loader replaces what the compiler sees.
    unsafe { ptr::read_volatile(field) }
}

#[inline(always)]
pub fn auditing() -> bool {
    setting!(audit) != 0
}

/// Whether what `list` would refuse is only recorded: in an audit, or for an origin with `audit: true`.
#[inline(always)]
pub fn audits(list: ListId) -> bool {
    auditing() || attached() && list.is_audited()
}

#[inline(always)]
pub fn list_of(state: &SocketState) -> ListId {
    if attached() {
        state.assigned.list
    } else {
        ListId::SHARED
    }
}

#[inline(always)]
pub fn is_audited(state: &SocketState) -> bool {
    audits(list_of(state))
}

/// Whether this is the build for `fence attach`.
///
/// It is not a setting, since the verifier takes its time even over code that is switched off.
#[inline(always)]
pub const fn attached() -> bool {
    cfg!(feature = "attach")
}

#[inline(always)]
pub fn selects_by_name() -> bool {
    attached() && setting!(selection.by_name) != 0
}

#[inline(always)]
pub fn covers_host() -> bool {
    attached() && setting!(selection.host) != 0
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: takes no arguments.
    unsafe { bpf_ktime_get_ns() }
}

/// Like [`now`], to the last tick, which spares reading the hardware's clock. Not for tracepoints.
#[inline(always)]
pub fn coarse_now() -> u64 {
    // SAFETY: takes no arguments.
    unsafe { bpf_ktime_get_coarse_ns() }
}

#[inline(always)]
pub fn add(counter: &mut u64, amount: u64) {
    // SAFETY: a valid, aligned reference.
    unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(counter, amount) };
}

#[inline(always)]
fn value<T>(pointer: Option<*mut T>) -> Option<&'static mut T> {
    // SAFETY: the kernel keeps a map's value alive until the program returns.
    pointer.map(|pointer| unsafe { &mut *pointer })
}

#[inline(always)]
pub fn control() -> &'static Control {
    // SAFETY: a map's value, which only the supervisor writes. Any mixture of old and new is valid.
    unsafe { (&raw const CONTROL).as_ref_unchecked() }
}

#[inline(always)]
pub fn owner() -> &'static Owner {
    // SAFETY: a map's value, which the helper writes before it attaches the programs.
    unsafe { (&raw const OWNER).as_ref_unchecked() }
}

#[inline(always)]
pub fn counters() -> &'static mut Counters {
    // SAFETY: a map's value, like those of `value`.
    unsafe { (&raw mut COUNTERS).as_mut_unchecked() }
}

#[inline(always)]
pub fn peer_stats(key: &PeerKey) -> Option<&'static mut PeerStats> {
    value(PEERS.get_ptr_mut(key))
}

/// Adds `key` to `PEERS` so that its traffic is counted. Returns whether it was added just now.
#[inline(never)]
pub fn add_peer(key: &PeerKey) -> bool {
    let is_new = peer_stats(key).is_none()
        && PEERS
            .insert(key, PeerStats::default(), BPF_NOEXIST.into())
            .is_ok();
    if is_new {
        add(&mut counters().peers, 1);
    }
    is_new
}

/// The state of a socket that the job made.
#[inline(always)]
pub fn state(socket: *mut bpf_sock) -> Option<&'static mut SocketState> {
    SOCKETS.get(socket, false)
}

#[inline(always)]
pub fn state_or_new(socket: *mut bpf_sock) -> Option<&'static mut SocketState> {
    SOCKETS.get(socket, true)
}

/// The mark of a socket that was passed to the job.
#[inline(always)]
pub fn passed(socket: *mut bpf_sock) -> Option<&'static mut PassedSocket> {
    PASSED.get(socket, false)
}

#[inline(always)]
pub fn passed_or_new(socket: *mut bpf_sock) -> Option<&'static mut PassedSocket> {
    PASSED.get(socket, true)
}

/// The cgroup of the process that is making the system call.
#[inline(always)]
pub fn current_cgroup() -> u64 {
    // SAFETY: takes no arguments.
    unsafe { bpf_get_current_cgroup_id() }
}

/// Whether the process that is making the system call is one of the host's resolvers.
#[inline(always)]
pub fn is_exempt() -> bool {
    attached() && EXEMPT.get_ptr(current_cgroup()).is_some()
}

#[inline(always)]
pub fn is_unfiltered(state: &SocketState) -> bool {
    state.status == Status::EXEMPT || is_uncovered_socket(state)
}

#[inline(always)]
pub fn is_uncovered_socket(state: &SocketState) -> bool {
    selects_by_name() && state.status == Status::UNCOVERED
}

/// Whether fence's resolver listens in the network namespace with this cookie.
#[inline(always)]
pub fn is_served(namespace: u64) -> bool {
    value(NAMESPACES.get_ptr_mut(namespace)).is_some_and(|it| *it == NamespaceStatus::SERVED)
}

/// Whether `local` is a `listen` port, on which the job accepts traffic from the network.
#[inline(never)]
pub fn listens(local: &Target) -> bool {
    Kernel(ListId::SHARED).access(control().listen, local) == Access::OPEN
}

/// The tables that the supervisor fills, for one list.
pub struct Kernel(pub ListId);

impl Tables for Kernel {
    #[inline(always)]
    fn network(&self, address: &Address) -> Network {
        NETWORKS
            .get(Key::new(AddressKey::BITS, AddressKey::new(self.0, address)))
            .copied()
            .unwrap_or_default()
    }

    #[inline(always)]
    fn pin(&self, address: &Address) -> (ClassId, NameId) {
        value(PINS.get_ptr_mut(AddressKey::new(self.0, address))).map_or_else(
            Default::default,
            |pin| {
                pin.last_used = now();
                (pin.class, pin.name)
            },
        )
    }

    #[inline(always)]
    fn access(&self, class: ClassId, target: &Target) -> Access {
        let key = Key::new(
            PortKey::BITS,
            PortKey::new(class, target.protocol, target.port),
        );
        PORTS.get(&key).copied().unwrap_or(Access::UNLISTED)
    }
}

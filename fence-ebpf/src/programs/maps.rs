//! The maps, and safe ways into them.

use core::ffi::c_void;
use core::intrinsics::{AtomicOrdering, atomic_xadd};
use core::ptr;

use aya_ebpf::bindings::bpf_map_type::BPF_MAP_TYPE_SK_STORAGE;
use aya_ebpf::bindings::{BPF_F_NO_PREALLOC, BPF_NOEXIST, BPF_SK_STORAGE_GET_F_CREATE, bpf_sock};
use aya_ebpf::helpers::{bpf_ktime_get_ns, bpf_sk_storage_get};
use aya_ebpf::macros::{btf_map, map};
use aya_ebpf::maps::lpm_trie::Key;
use aya_ebpf::maps::{Array, CgroupArray, HashMap, LpmTrie, LruHashMap, RingBuf};
use fence_common::address::{Address, Target};
use fence_common::event::RING_BYTES;
use fence_common::settings::Settings;
use fence_common::socket::SocketState;
use fence_common::table::{
    Access, CallerKey, ClassId, Control, Counters, Flow, FlowKey, Grant, GrantKey, MAX_GRANTS,
    MAX_PINS, NameId, Network, Pin, PortKey, Tenant, TenantKey, UnixName,
};
use fence_common::verdict::Tables;

const SPARSE: u32 = BPF_F_NO_PREALLOC;

#[map]
static NETWORKS: LpmTrie<Address, Network> = LpmTrie::with_max_entries(1 << 20, SPARSE);
#[map]
static PORTS: LpmTrie<PortKey, Access> = LpmTrie::with_max_entries(1 << 20, SPARSE);
#[map]
static PINS: HashMap<Address, Pin> = HashMap::with_max_entries(MAX_PINS, SPARSE);
#[map]
pub static TENANTS: HashMap<TenantKey, Tenant> = HashMap::with_max_entries(MAX_PINS, SPARSE);
#[map]
static GRANTS: HashMap<GrantKey, Grant> = HashMap::with_max_entries(MAX_GRANTS, SPARSE);
#[map]
pub static FLOWS: LruHashMap<FlowKey, Flow> = LruHashMap::with_max_entries(8192, 0);
#[map]
pub static CALLERS: LruHashMap<CallerKey, u8> = LruHashMap::with_max_entries(2048, 0);
#[map]
pub static UNIX_NAMES: HashMap<UnixName, u8> = HashMap::with_max_entries(1024, SPARSE);
#[map]
static CONTROL: Array<Control> = Array::with_max_entries(1, 0);
#[map]
static COUNTERS: Array<Counters> = Array::with_max_entries(1, 0);
#[map]
pub static JOB: CgroupArray = CgroupArray::with_max_entries(1, 0);
#[map]
pub static EVENTS: RingBuf = RingBuf::with_byte_size(RING_BYTES, 0);
#[map]
pub static CUTS: RingBuf = RingBuf::with_byte_size(1 << 16, 0);

/// Socket storage, declared here because aya's serves only one kind of program.
#[repr(C)]
struct SocketStorage {
    r#type: *const [i32; BPF_MAP_TYPE_SK_STORAGE as usize],
    map_flags: *const [i32; SPARSE as usize],
    key: *const i32,
    value: *const [u64; size_of::<SocketState>() / 8],
}

// SAFETY: the pointers only carry types to the loader, and are never followed.
unsafe impl Sync for SocketStorage {}

#[btf_map]
static SOCKETS: SocketStorage = SocketStorage {
    r#type: ptr::null(),
    map_flags: ptr::null(),
    key: ptr::null(),
    value: ptr::null(),
};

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

#[inline(always)]
pub fn attached() -> bool {
    setting!(attached) != 0
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: takes no arguments.
    unsafe { bpf_ktime_get_ns() }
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
pub fn control() -> Option<&'static Control> {
    CONTROL.get(0)
}

#[inline(always)]
pub fn counters() -> Option<&'static mut Counters> {
    value(COUNTERS.get_ptr_mut(0))
}

#[inline(always)]
pub fn grant(key: &GrantKey) -> Option<&'static mut Grant> {
    value(GRANTS.get_ptr_mut(key))
}

/// Makes sure that traffic to `key` is counted, and says whether this is the first.
#[inline(always)]
pub fn open_grant(key: &GrantKey) -> bool {
    grant(key).is_none()
        && GRANTS
            .insert(key, Grant::default(), BPF_NOEXIST.into())
            .is_ok()
}

#[inline(always)]
fn storage(socket: *mut bpf_sock, flags: u64) -> Option<&'static mut SocketState> {
    let map = ptr::from_ref(&SOCKETS).cast_mut().cast::<c_void>();
    // SAFETY: the storage has the size of `SocketState`, starts as zeros, and outlives the program.
    unsafe {
        bpf_sk_storage_get(map, socket.cast(), ptr::null_mut(), flags)
            .cast::<SocketState>()
            .as_mut()
    }
}

/// The state of a socket that the job made.
#[inline(always)]
pub fn state(socket: *mut bpf_sock) -> Option<&'static mut SocketState> {
    storage(socket, 0)
}

#[inline(always)]
pub fn state_or_new(socket: *mut bpf_sock) -> Option<&'static mut SocketState> {
    storage(socket, BPF_SK_STORAGE_GET_F_CREATE.into())
}

/// The tables that the supervisor fills.
pub struct Kernel;

impl Tables for Kernel {
    #[inline(always)]
    fn network(&self, address: &Address) -> Network {
        NETWORKS
            .get(Key::new(128, *address))
            .copied()
            .unwrap_or_default()
    }

    #[inline(always)]
    fn pin(&self, address: &Address) -> (ClassId, NameId) {
        value(PINS.get_ptr_mut(address)).map_or_else(Default::default, |pin| {
            pin.last_used = now();
            (pin.class, pin.name)
        })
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

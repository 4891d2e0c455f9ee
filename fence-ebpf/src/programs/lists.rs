//! Works out the list of a cgroup. [`fence_common::lists`] says how.

use core::ffi::c_void;
use core::hint::black_box;

use aya_ebpf::helpers::bpf_loop;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{HashMap, LruHashMap};
use fence_common::coverage::CgroupId;
use fence_common::lists::{
    Assignment, ListId, MAX_CONTAINERS, MAX_STEPS, State, Step, StepKey, StepKind, step,
};
use fence_common::table::{MAX_PEERS, MAX_PINS, NameBytes, NameId};

use super::coverage::Cgroup;
use super::maps::{SPARSE, control, read_setting, setting};
use super::process::member;

/// Enough for 32 levels of the longest names.
const MAX_BYTES: u32 = 32 * 256;

#[map]
static STEPS: HashMap<StepKey, Step> = HashMap::with_max_entries(2 * MAX_STEPS, SPARSE);
/// The list of each container that the supervisor has asked its engine about.
#[map]
static CONTAINERS: HashMap<CgroupId, ListId> = HashMap::with_max_entries(MAX_CONTAINERS, SPARSE);
/// What the matcher has found, by a cgroup's id. A cgroup cannot be renamed.
#[map]
static ASSIGNED: LruHashMap<u64, Assignment> = LruHashMap::with_max_entries(4096, 0);
/// The host names behind the ids in other maps. No program reads it: it is for the next attachment.
#[map]
static NAMES: HashMap<NameId, NameBytes> = HashMap::with_max_entries(MAX_PINS + MAX_PEERS, SPARSE);

/// The matcher's way down to `cgroup`.
#[repr(C)]
struct Walk {
    cgroup: Cgroup,
    /// The address of the next byte of the name at `level`, or zero above the supervisor's root.
    next_byte: u64,
    level: u32,
    state: State,
    found: Assignment,
}

/// `id` is that of `cgroup`.
#[inline(always)]
pub fn assignment(id: u64, cgroup: impl FnOnce() -> Cgroup) -> Assignment {
    let generation = read_setting(&control().generation);
    if read_setting(&control().matcher) == State::NONE {
        let list = ListId::SHARED;
        return Assignment { list, generation };
    }
    // SAFETY: the value is copied before anything can remove it.
    if let Some(&known) = unsafe { ASSIGNED.get(id) }
        && known.generation == generation
    {
        return known;
    }
    let cgroup = cgroup();
    let mut found = walk(cgroup);
    if !found.is_pending() {
        found.generation = generation;
        // Not by `id`, since the process may have moved in between.
        let _ = ASSIGNED.insert(cgroup.id(), found, 0);
    }
    found
}

#[inline(always)]
fn walk(cgroup: Cgroup) -> Assignment {
    // The verifier must not know these zeros, or it would check each turn of the loop by itself.
    let zero = black_box(read_setting(&control().zero));
    let mut walk = Walk {
        cgroup,
        next_byte: zero.into(),
        level: zero,
        state: State(zero),
        found: Assignment {
            list: bytemuck::cast(bytemuck::cast::<_, u32>(ListId::UNNAMED) | zero),
            generation: zero,
        },
    };
    let callback: extern "C" fn(u64, &mut Walk) -> i64 = advance;
    // SAFETY: the callback has the signature that the helper calls, and `walk` outlives it.
    unsafe {
        bpf_loop(
            MAX_BYTES,
            callback as *mut c_void,
            (&raw mut walk).cast(),
            0,
        )
    };
    walk.found
}

const CONTINUE: i64 = 0;
const STOP: i64 = 1;

#[inline(never)]
extern "C" fn advance(_: u64, walk: &mut Walk) -> i64 {
    if walk.next_byte == 0 {
        if walk.at_level().id() == setting!(root_cgroup_id) {
            return walk.descend();
        }
        walk.level += 1;
        return (walk.level > walk.cgroup.level()).into();
    }
    let byte = member(walk.next_byte, 0);
    walk.next_byte += 1;
    // SAFETY: the value is copied before anything can remove it.
    let Some(step) = step(walk.state, byte, |key| unsafe { STEPS.get(key) }.copied()) else {
        // A reload has just replaced the matcher.
        return STOP;
    };
    match step.kind {
        StepKind::NEXT => {
            walk.state = step.next;
            CONTINUE
        }
        StepKind::DESCEND => walk.descend(),
        StepKind::LIST => walk.end_with(step.list),
        // SAFETY: as above.
        _ => match unsafe { CONTAINERS.get(CgroupId(walk.at_level().id() as u32)) } {
            Some(&list) => walk.end_with(list),
            None => STOP,
        },
    }
}

impl Walk {
    #[inline(always)]
    fn at_level(&self) -> Cgroup {
        self.cgroup.ancestor(self.level)
    }

    #[inline(always)]
    fn descend(&mut self) -> i64 {
        self.level += 1;
        if self.level > self.cgroup.level() {
            return self.end_with(ListId::SHARED);
        }
        self.next_byte = self.at_level().name();
        self.state = read_setting(&control().matcher);
        CONTINUE
    }

    #[inline(always)]
    fn end_with(&mut self, list: ListId) -> i64 {
        let generation = read_setting(&control().generation);
        self.found = Assignment { list, generation };
        STOP
    }
}

//! Which list applies to a process under `fence attach`, where `origins` gives some units and
//! containers rules of their own.
//!
//! A unit's list follows from its cgroup's name, so the kernel can tell it alone: the supervisor
//! compiles the policy's patterns into a finite automaton, the *matcher*, and the programs run that
//! over each name on the way down to the process's cgroup. Only its engine knows a container's name,
//! so there the programs wait for the supervisor.

use bytemuck::{Pod, Zeroable};

/// The most steps that a matcher can have. The map has room for two, as a reload needs.
pub const MAX_STEPS: u32 = 1 << 16;
/// The most containers that can have a list at once.
pub const MAX_CONTAINERS: u32 = 8192;

/// Identifies the shared rules together with those of some entries of `origins`. It is a hash of what
/// those entries select, so it keeps its meaning through a reload or a restart.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
pub struct ListId(u32);

impl ListId {
    /// The rules that all share, and no others. A job has only this list.
    pub const SHARED: Self = Self(0);
    /// For a container whose name is not known: the shared rules, and the deny rules of every
    /// container and image.
    pub const UNNAMED: Self = Self(2);

    const AUDIT_BIT: u32 = 1;
    /// Keeps a hash apart from the ids above.
    const HASH_BIT: u32 = 1 << 31;

    pub const fn of_hash(hash: u32) -> Self {
        Self(hash & !Self::AUDIT_BIT | Self::HASH_BIT)
    }

    pub const fn audited(self) -> Self {
        Self(self.0 | Self::AUDIT_BIT)
    }

    /// Whether an entry with `audit: true` is part of it.
    #[inline(always)]
    pub const fn is_audited(self) -> bool {
        self.0 & Self::AUDIT_BIT != 0
    }
}

/// A state of the matcher.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct State(pub u32);

impl State {
    /// The start of the matcher for a policy with no `origins`.
    pub const NONE: Self = Self(0);
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct StepKey {
    pub state: State,
    /// A byte of the name, [`Self::END`] or [`Self::ANY_OTHER`].
    pub input: u32,
}

impl StepKey {
    pub const END: u32 = 0;
    /// Every byte that has no step of its own.
    pub const ANY_OTHER: u32 = 256;
}

/// What the matcher does with one input.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Step {
    pub kind: StepKind,
    pub next: State,
    pub list: ListId,
}

#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct StepKind(u32);

impl StepKind {
    /// Go on in the state `next`.
    pub const NEXT: Self = Self(0);
    /// The name is of no unit or container, as a slice's is. Go on with the cgroup below.
    pub const DESCEND: Self = Self(1);
    /// The cgroup and all below it have `list`.
    pub const LIST: Self = Self(2);
    /// The cgroup is a container's.
    pub const CONTAINER: Self = Self(3);
}

/// The step from `state` on `byte`, which is zero at the end of a name.
#[inline(always)]
pub fn step(state: State, byte: u8, steps: impl Fn(StepKey) -> Option<Step>) -> Option<Step> {
    let on = |input| steps(StepKey { state, input });
    on(byte.into()).or_else(|| on(StepKey::ANY_OTHER))
}

/// The list of a cgroup or a socket, as it was worked out last.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Assignment {
    pub list: ListId,
    /// It holds for this generation of the policy. Zero while a container waits for its name.
    pub generation: u32,
}

impl Assignment {
    pub const PENDING: Self = Self {
        list: ListId::UNNAMED,
        generation: 0,
    };

    #[inline(always)]
    pub const fn is_pending(self) -> bool {
        self.generation == 0
    }
}

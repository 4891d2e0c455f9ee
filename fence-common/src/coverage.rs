//! The tree of cgroup names that says which processes `fence attach` covers.
//!
//! It holds names and not cgroup ids, because systemd recreates a unit's cgroup at each restart.

use bytemuck::{Pod, Zeroable};

/// How far below the cgroup that the programs are attached to a rule can be.
pub const MAX_DEPTH: u32 = 8;
pub const MAX_NODES: u32 = 4096;
/// The longest name that a rule can have. One byte more tells a longer name from it.
pub const MAX_NAME: usize = size_of::<CgroupName>() - 2;

/// A cgroup's name, padded with zeros.
pub type CgroupName = [u8; 120];

#[repr(C, align(8))]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct NodeKey {
    /// The [`Node::id`] of the parent, or zero for the cgroup that the programs are attached to.
    pub parent: u64,
    pub name: CgroupName,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Node {
    pub id: u32,
    /// Non-zero if this cgroup is covered, and so is all below it that has no node of its own.
    pub is_covered: u32,
}

/// Whether fence's resolver listens in a network namespace yet.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
pub struct NamespaceStatus(u8);

impl NamespaceStatus {
    /// The supervisor has been told of it.
    pub const REPORTED: Self = Self(0);
    pub const SERVED: Self = Self(1);
}

/// What follows a [`crate::event::Tag::NEW_CGROUP`] event.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct NewCgroup {
    pub id: CgroupId,
    pub parent: CgroupId,
    /// Ends at the first zero.
    pub name: [u8; 256],
}

/// The low half of the kernel's id for a cgroup, which is unique among those that exist.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct CgroupId(pub u32);

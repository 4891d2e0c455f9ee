//! What the loader tells the programs: constants that it fixes before they are verified, and whose they are.

use bytemuck::{Pod, Zeroable};

use crate::mark::RunIdWords;

/// The run that the programs serve. It is no constant, since they may serve another afterwards.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Owner {
    pub cgroup_id: u64,
    pub run: RunIdWords,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Settings {
    /// Under `fence attach`, the id of the cgroup at the top of the hierarchy, as the supervisor sees it.
    pub root_cgroup_id: u64,
    /// Non-zero to record what the host and address rules would refuse, and let it pass.
    pub audit: u32,
    /// The group that the system bus is told that covered processes are in, or zero for none.
    pub bus_group: u32,
    /// The inode of the supervisor's PID namespace, or zero if that is the initial one.
    pub pid_namespace: u32,
    /// Non-zero if the job was passed IP sockets that were made outside its cgroup.
    pub passed_sockets: u32,
    /// Non-zero if the job may bind the `listen` ports below 1024, which only root can grant.
    pub privileged_ports: u32,
    /// The interface that carries `127.0.0.1` if loopback does not, as under WSL2's mirrored
    /// networking. Otherwise zero.
    pub localhost_interface: u32,
    pub offsets: Offsets,
    pub selection: Selection,
}

/// Which of the processes under its cgroup an attachment covers. All zeros means every one.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Selection {
    /// Non-zero if the tree of [`crate::coverage`] decides.
    pub by_name: u32,
    /// Non-zero under `--host`, where a cgroup that is not in the tree is covered.
    pub host: u32,
    /// Non-zero if each exec wakes the supervisor, which then has to look at the live process.
    pub wake_at_exec: u32,
    pub zero: u32,
}

/// Byte offsets of kernel structure members, from the running kernel's BTF.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Offsets {
    pub task_mm: u32,
    pub task_tgid: u32,
    pub task_group_leader: u32,
    pub task_thread_pid: u32,
    pub mm_arg_start: u32,
    pub mm_arg_end: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub pid_namespace_inum: u32,
    pub socket_sk: u32,
    pub sock_cgroup: u32,
    pub cgroup_kn: u32,
    pub kernfs_node_id: u32,
    pub unix_sock_addr: u32,
    pub unix_address_len: u32,
    pub unix_address_name: u32,
    pub sock_addr_uaddr: u32,
    pub task_cgroups: u32,
    pub task_nsproxy: u32,
    pub task_start_boottime: u32,
    pub css_set_dfl_cgrp: u32,
    pub cgroup_level: u32,
    pub cgroup_ancestors: u32,
    pub kernfs_node_name: u32,
    pub nsproxy_net_ns: u32,
    pub net_cookie: u32,
    pub sock_peer_pid: u32,
    pub sock_peer_cred: u32,
    pub cred_egid: u32,
    pub sock_addr_sk: u32,
    pub sock_type: u32,
    pub sock_net: u32,
    pub sock_node: u32,
    /// Zero if the kernel has no such member.
    pub net_unix_buckets: u32,
    /// Zero before Linux 6.7.
    pub sock_addr_uaddrlen: u32,
    pub zero: u32,
}

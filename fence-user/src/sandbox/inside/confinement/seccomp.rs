//! The seccomp filter. It denies the system calls that would bypass the eBPF programs or the
//! mounts.

use std::collections::BTreeMap;

use anyhow::Result;
use fence_wire::jail::restrictions::Mounting;
use libc::c_long;
use seccompiler::SeccompCmpOp::{Eq, MaskedEq, Ne};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

const SO_ATTACH_REUSEPORT_CBPF: i32 = 51;
/// x32 calls have this bit set, and the same architecture number as native ones.
const X32: u32 = 0x4000_0000;
/// seccompiler starts each program with a test of the architecture, in this many instructions.
const ARCHITECTURE_TEST: usize = 3;
/// Where `struct seccomp_data` has the call's number and its architecture.
const NUMBER_OFFSET: u32 = 0;
const ARCHITECTURE_OFFSET: u32 = 4;

// Calls from number 424 on have the same number in every ABI.

/// These fail with ENOSYS, so that programs fall back to older calls. `clone3` could start a child
/// in another cgroup, and io_uring creates sockets without a system call.
const ABSENT: [c_long; 4] = [
    libc::SYS_clone3,
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
];
const OPEN_TREE_ATTR: c_long = 467;
const MOUNTING: [c_long; 7] = [
    libc::SYS_open_tree,
    OPEN_TREE_ATTR,
    libc::SYS_move_mount,
    libc::SYS_fsopen,
    libc::SYS_fsmount,
    libc::SYS_fspick,
    libc::SYS_mount_setattr,
];

/// A mount namespace that is no copy of the jail's has none of the mounts that keep protected paths in
/// place. Each of these calls makes one if the argument at this position has the flag below.
const NEW_NAMESPACE: [(c_long, u8); 3] = [
    (libc::SYS_open_tree, 2),
    (OPEN_TREE_ATTR, 2),
    (libc::SYS_fsmount, 1),
];
const NEW_NAMESPACE_FLAG: i32 = 2;
/// A flag that a later kernel adds to `unshare` might make such a namespace too, so only these are
/// allowed.
const UNSHARE_FLAGS: i32 = libc::CLONE_FILES
    | libc::CLONE_FS
    | libc::CLONE_NEWCGROUP
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | CLONE_NEWTIME
    | libc::CLONE_NEWUSER
    | libc::CLONE_NEWUTS
    | libc::CLONE_SIGHAND
    | libc::CLONE_SYSVSEM
    | libc::CLONE_THREAD
    | libc::CLONE_VM;
const CLONE_NEWTIME: i32 = 0x80;

/// The numbers of the system calls below 424, which differ between ABIs.
struct Abi {
    /// Its `AUDIT_ARCH_` value.
    architecture: u32,
    bpf: c_long,
    ioctl: c_long,
    request_key: c_long,
    setsockopt: c_long,
    socket: c_long,
    socketpair: c_long,
    socketcall: Option<c_long>,
    unshare: c_long,
    mounting: &'static [c_long],
}

const NATIVE: Abi = Abi {
    architecture: if cfg!(target_arch = "aarch64") {
        0xc000_00b7
    } else {
        0xc000_003e
    },
    bpf: libc::SYS_bpf,
    ioctl: libc::SYS_ioctl,
    request_key: libc::SYS_request_key,
    setsockopt: libc::SYS_setsockopt,
    socket: libc::SYS_socket,
    socketpair: libc::SYS_socketpair,
    socketcall: None,
    unshare: libc::SYS_unshare,
    mounting: &[libc::SYS_mount, libc::SYS_umount2, libc::SYS_pivot_root],
};
const I386: Abi = Abi {
    architecture: 0x4000_0003,
    bpf: 357,
    ioctl: 54,
    request_key: 287,
    setsockopt: 366,
    socket: 359,
    socketpair: 360,
    socketcall: Some(102),
    unshare: 310,
    // mount, umount, umount2 and pivot_root.
    mounting: &[21, 22, 52, 217],
};
const ARM: Abi = Abi {
    architecture: 0x4000_0028,
    bpf: 386,
    ioctl: 54,
    request_key: 310,
    setsockopt: 294,
    socket: 281,
    socketpair: 288,
    socketcall: None,
    unshare: 337,
    // mount, umount2 and pivot_root.
    mounting: &[21, 52, 218],
};
/// `socket`, `socketpair` and `setsockopt` as `socketcall` numbers them. Their arguments are then in
/// memory, where a filter cannot see them.
const UNINSPECTABLE: [i32; 3] = [1, 8, 14];

/// Denied socket options. They steer a shared port's connections, or let a socket forge its source
/// address so that an allowed host replies to a third party. Joining a multicast group makes the
/// kernel send a report that no hook sees. On some kernels no hook sees a SYN-ACK either, and it
/// carries its listener's IPv6 routing header.
const OPTIONS: [(i32, i32); 13] = [
    (libc::SOL_IPV6, libc::IPV6_RTHDR),
    (libc::SOL_IPV6, libc::IPV6_2292RTHDR),
    (libc::SOL_IPV6, libc::IPV6_2292PKTOPTIONS),
    (libc::SOL_IP, libc::IP_ADD_MEMBERSHIP),
    (libc::SOL_IP, libc::IP_ADD_SOURCE_MEMBERSHIP),
    (libc::SOL_IP, libc::MCAST_JOIN_GROUP),
    (libc::SOL_IP, libc::MCAST_JOIN_SOURCE_GROUP),
    (libc::SOL_IPV6, libc::IPV6_ADD_MEMBERSHIP),
    (libc::SOL_IPV6, libc::MCAST_JOIN_GROUP),
    (libc::SOL_IPV6, libc::MCAST_JOIN_SOURCE_GROUP),
    (libc::SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF),
    (libc::SOL_IP, libc::IP_FREEBIND),
    (libc::SOL_IPV6, libc::IPV6_FREEBIND),
];
const FAMILIES: [i32; 4] = [
    libc::AF_UNIX,
    libc::AF_INET,
    libc::AF_INET6,
    libc::AF_NETLINK,
];
/// Netlink protocols in which an unprivileged process can talk only to the kernel.
const NETLINK_PROTOCOLS: [i32; 6] = [
    libc::NETLINK_ROUTE,
    libc::NETLINK_SOCK_DIAG,
    libc::NETLINK_SELINUX,
    libc::NETLINK_AUDIT,
    libc::NETLINK_KOBJECT_UEVENT,
    libc::NETLINK_GENERIC,
];

/// A call matches if any of its rules does, or if it has none.
type Rules = BTreeMap<c_long, Vec<SeccompRule>>;

pub fn enforce(mounting: Mounting) -> Result<()> {
    let abis: &[Abi] = match std::env::consts::ARCH {
        "x86_64" => &[NATIVE, I386],
        "aarch64" => &[NATIVE, ARM],
        other => anyhow::bail!("fence does not run on {other}"),
    };
    let absent = || verdict(libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32);
    // Build a single program, since the kernel compiles each one that is installed. It checks the
    // call's number for x32, then branches on the architecture.
    let mut program = vec![
        load(NUMBER_OFFSET),
        skip_one_unless_at_least(X32),
        absent(),
        load(ARCHITECTURE_OFFSET),
    ];
    for abi in abis {
        let filter = filter_for(abi, mounting)?;
        program.push(skip_one_if_equal(abi.architecture));
        program.push(skip(filter.len()));
        program.extend(filter);
    }
    program.push(absent());
    Ok(seccompiler::apply_filter(&program)?)
}

fn filter_for(abi: &Abi, mounting: Mounting) -> Result<BpfProgram> {
    let mut absent: Rules = ABSENT.map(|call| (call, Vec::new())).into();
    if let Some(socketcall) = abi.socketcall {
        let calls = UNINSPECTABLE.map(|call| rule([(0, Eq, call)]));
        absent.insert(socketcall, calls.into_iter().collect::<Result<_>>()?);
    }
    let filters = [
        (absent, libc::ENOSYS),
        (forbidden(abi, mounting)?, libc::EPERM),
        (families(abi)?, libc::EAFNOSUPPORT),
    ];
    // Chain the filters: replace each "allow" with a jump to the next filter.
    let mut program = Vec::new();
    for (rules, errno) in filters {
        let filter = compile(rules, errno)?.split_off(ARCHITECTURE_TEST);
        let length = filter.len();
        for (at, step) in filter.into_iter().enumerate() {
            if step == verdict(libc::SECCOMP_RET_ALLOW) {
                program.push(skip(length - at - 1));
            } else {
                program.push(step);
            }
        }
    }
    program.push(verdict(libc::SECCOMP_RET_ALLOW));
    Ok(program)
}

fn forbidden(abi: &Abi, mounting: Mounting) -> Result<Rules> {
    let ioctl = |request| rule([(1, Eq, request as i32)]);
    let option = |(level, name)| rule([(1, Eq, level), (2, Eq, name)]);
    // With a callout, the kernel runs a program outside the jail, which may look up a name.
    let callout = SeccompCondition::new(2, SeccompCmpArgLen::Qword, Ne, 0)?;
    let mut rules = Rules::from([
        (abi.bpf, vec![]),
        (
            abi.ioctl,
            vec![ioctl(libc::TIOCSTI)?, ioctl(libc::TIOCLINUX)?],
        ),
        (abi.request_key, vec![SeccompRule::new(vec![callout])?]),
        (
            abi.setsockopt,
            OPTIONS.map(option).into_iter().collect::<Result<_>>()?,
        ),
    ]);
    let has = |argument, flag: i32| rule([(argument, MaskedEq(flag as u64), flag)]);
    let other_flags = (0..i32::BITS)
        .map(|bit| 1 << bit)
        .filter(|flag| flag & UNSHARE_FLAGS == 0);
    let other_flags = other_flags.map(|flag| has(0, flag));
    rules.insert(abi.unshare, other_flags.collect::<Result<_>>()?);
    if mounting.is_possible() {
        for (call, flags) in NEW_NAMESPACE {
            rules.insert(call, vec![has(flags, NEW_NAMESPACE_FLAG)?]);
        }
    } else {
        for &call in MOUNTING.iter().chain(abi.mounting) {
            rules.insert(call, Vec::new());
        }
    }
    Ok(rules)
}

fn families(abi: &Abi) -> Result<Rules> {
    let other_family = rule(FAMILIES.map(|family| (0, Ne, family)))?;
    let other_protocols = NETLINK_PROTOCOLS.map(|protocol| (2, Ne, protocol));
    let other_netlink = rule(
        other_protocols
            .into_iter()
            .chain([(0, Eq, libc::AF_NETLINK)]),
    )?;
    Ok(Rules::from([
        (abi.socket, vec![other_family.clone(), other_netlink]),
        (abi.socketpair, vec![other_family]),
    ]))
}

/// Matches a call whose `int` arguments all compare as given.
pub fn rule(tests: impl IntoIterator<Item = (u8, SeccompCmpOp, i32)>) -> Result<SeccompRule> {
    let condition = |(argument, compare, value): (u8, SeccompCmpOp, i32)| {
        SeccompCondition::new(argument, SeccompCmpArgLen::Dword, compare, value as u64)
    };
    Ok(SeccompRule::new(
        tests.into_iter().map(condition).collect::<Result<_, _>>()?,
    )?)
}

fn compile(rules: Rules, errno: i32) -> Result<BpfProgram> {
    let refuse = SeccompAction::Errno(errno as u32);
    let architecture = std::env::consts::ARCH.try_into()?;
    Ok(SeccompFilter::new(rules, SeccompAction::Allow, refuse, architecture)?.try_into()?)
}

fn load(offset: u32) -> sock_filter {
    statement(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset)
}

fn skip_one_if_equal(value: u32) -> sock_filter {
    sock_filter {
        jt: 1,
        ..statement(libc::BPF_JMP | libc::BPF_JEQ, value)
    }
}

fn skip_one_unless_at_least(value: u32) -> sock_filter {
    sock_filter {
        jf: 1,
        ..statement(libc::BPF_JMP | libc::BPF_JGE, value)
    }
}

fn skip(instructions: usize) -> sock_filter {
    statement(libc::BPF_JMP | libc::BPF_JA, instructions as u32)
}

fn verdict(action: u32) -> sock_filter {
    statement(libc::BPF_RET, action)
}

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter {
        code: code as u16,
        jt: 0,
        jf: 0,
        k,
    }
}

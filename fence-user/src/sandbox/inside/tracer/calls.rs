//! The system calls that are traced: the filter that pauses them, and what their arguments mean.

use std::collections::BTreeMap;

use anyhow::Result;
use fence_wire::jail::trace::Scope;
use libc::c_long;
use seccompiler::SeccompCmpOp::{Eq, Le, MaskedEq, Ne};
use seccompiler::{SeccompCmpArgLen, SeccompCondition, SeccompRule};

use crate::sandbox::inside::calling_thread::{MAX_ADDRESS, PathArgument};
use crate::sandbox::inside::confinement::seccomp::rule;

const FCHMODAT2: c_long = 452;
pub const WRITE_FLAGS: [i32; 4] = [libc::O_WRONLY, libc::O_RDWR, libc::O_CREAT, libc::O_TRUNC];

/// What a call does. Each number is the position of an argument.
#[derive(Clone, Copy)]
pub enum Meaning {
    Open {
        path: PathArgument,
        flags: u8,
    },
    /// `openat2`, whose flags are in memory.
    OpenHow,
    Write(&'static [(Effect, PathArgument)]),
    /// The address's length is the argument after it.
    Connect {
        address: u8,
    },
    Bind,
    /// `seccomp`, asked for a listener.
    NewListener,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    /// Opens a file for writing, with these flags.
    Open(i32),
    /// Changes the content or attributes of what exists.
    Change,
    MakeDirectory,
    /// Makes any other new name.
    Create,
    Remove,
    /// Renames something to this name, which may exist.
    Replace,
}

impl Effect {
    /// Whether it opens a file with all of `wanted`.
    pub fn has(self, wanted: i32) -> bool {
        matches!(self, Self::Open(flags) if flags & wanted == wanted)
    }

    /// Whether it opens a file only if that is new.
    pub fn is_exclusive(self) -> bool {
        self.has(libc::O_CREAT | libc::O_EXCL)
    }
}

use Effect::{Change, Create, MakeDirectory, Remove, Replace};
use Meaning::{Bind, Connect, NewListener, Open, OpenHow, Write};
use PathArgument::{At, Plain};

const SOCKETS: &[(c_long, Meaning)] = &[
    (libc::SYS_connect, Connect { address: 1 }),
    (libc::SYS_sendto, Connect { address: 4 }),
    (libc::SYS_seccomp, NewListener),
];

#[rustfmt::skip]
const WRITES: &[(c_long, Meaning)] = &[
    (libc::SYS_openat, Open { path: At(0), flags: 2 }),
    (libc::SYS_openat2, OpenHow),
    (libc::SYS_bind, Bind),
    (libc::SYS_mkdirat, Write(&[(MakeDirectory, At(0))])),
    (libc::SYS_mknodat, Write(&[(Create, At(0))])),
    (libc::SYS_linkat, Write(&[(Create, At(2))])),
    (libc::SYS_symlinkat, Write(&[(Create, At(1))])),
    (libc::SYS_unlinkat, Write(&[(Remove, At(0))])),
    (libc::SYS_renameat2, Write(&[(Remove, At(0)), (Replace, At(2))])),
    (libc::SYS_truncate, Write(&[(Change, Plain(0))])),
    (libc::SYS_fchmodat, Write(&[(Change, At(0))])),
    (FCHMODAT2, Write(&[(Change, At(0))])),
    (libc::SYS_fchownat, Write(&[(Change, At(0))])),
    (libc::SYS_utimensat, Write(&[(Change, At(0))])),
    (libc::SYS_setxattr, Write(&[(Change, Plain(0))])),
    (libc::SYS_removexattr, Write(&[(Change, Plain(0))])),
];

#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const OLDER_WRITES: &[(c_long, Meaning)] = &[
    (libc::SYS_open, Open { path: Plain(0), flags: 1 }),
    (libc::SYS_creat, Write(&[(Effect::Open(libc::O_CREAT | libc::O_WRONLY), Plain(0))])),
    (libc::SYS_mkdir, Write(&[(MakeDirectory, Plain(0))])),
    (libc::SYS_mknod, Write(&[(Create, Plain(0))])),
    (libc::SYS_link, Write(&[(Create, Plain(1))])),
    (libc::SYS_symlink, Write(&[(Create, Plain(1))])),
    (libc::SYS_unlink, Write(&[(Remove, Plain(0))])),
    (libc::SYS_rmdir, Write(&[(Remove, Plain(0))])),
    (libc::SYS_rename, Write(&[(Remove, Plain(0)), (Replace, Plain(1))])),
    (libc::SYS_renameat, Write(&[(Remove, At(0)), (Replace, At(2))])),
    (libc::SYS_chmod, Write(&[(Change, Plain(0))])),
    (libc::SYS_chown, Write(&[(Change, Plain(0))])),
];
#[cfg(target_arch = "aarch64")]
const OLDER_WRITES: &[(c_long, Meaning)] = &[
    // `renameat`, which libc does not name on this architecture.
    (38, Write(&[(Remove, At(0)), (Replace, At(2))])),
];

pub fn meaning(number: c_long) -> Option<Meaning> {
    let mut calls = SOCKETS.iter().chain(WRITES).chain(OLDER_WRITES);
    let &(_, meaning) = calls.find(|(known, _)| *known == number)?;
    Some(meaning)
}

/// The seccomp rules that match each call in `scope`.
pub fn filter_rules(scope: Scope) -> Result<BTreeMap<c_long, Vec<SeccompRule>>> {
    let calls = match scope {
        Scope::Sockets => SOCKETS.to_vec(),
        Scope::SocketsAndWrites => [SOCKETS, WRITES, OLDER_WRITES].concat(),
    };
    calls
        .iter()
        .map(|&(number, meaning)| Ok((number, rules(meaning, scope)?)))
        .collect()
}

/// The call is paused if any of these match, or if there are none.
fn rules(meaning: Meaning, scope: Scope) -> Result<Vec<SeccompRule>> {
    let has = |argument, flag: i32| (argument, MaskedEq(flag as u64), flag);
    Ok(match meaning {
        Open { flags, .. } => WRITE_FLAGS
            .iter()
            .map(|&flag| rule([has(flags, flag)]))
            .collect::<Result<_>>()?,
        Connect { address } => {
            let length = |compare, value: usize| {
                SeccompCondition::new(address + 1, SeccompCmpArgLen::Dword, compare, value as u64)
            };
            let mut tests = vec![
                SeccompCondition::new(address, SeccompCmpArgLen::Qword, Ne, 0)?,
                length(Le, MAX_ADDRESS)?,
            ];
            // A signal can interrupt a paused call, and few programs expect EINTR from a
            // non-blocking `connect`. An audit must break nothing, so it leaves IP traffic alone. The
            // filter cannot read the address, so it goes by the length.
            if scope == Scope::Sockets {
                tests.push(length(Ne, size_of::<libc::sockaddr_in>())?);
                tests.push(length(Ne, size_of::<libc::sockaddr_in6>())?);
            }
            vec![SeccompRule::new(tests)?]
        }
        NewListener => vec![rule([
            (0, Eq, libc::SECCOMP_SET_MODE_FILTER as i32),
            has(1, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as i32),
        ])?],
        OpenHow | Write(_) | Bind => Vec::new(),
    })
}

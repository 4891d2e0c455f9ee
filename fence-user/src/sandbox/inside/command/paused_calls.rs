//! The seccomp filter that pauses a command's calls for the tracer and the mount server.

use std::collections::BTreeMap;
use std::io::ErrorKind;

use anyhow::{Context, Result, bail};
use fence_sys::seccomp::Listener;
use fence_wire::jail::trace::Scope;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use serde::{Deserialize, Serialize};

use crate::sandbox::inside::{mount_server, tracer};

/// Which of a command's calls are paused.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct PausedCalls {
    pub traced: Option<Scope>,
    pub mounts: bool,
}

impl PausedCalls {
    /// Makes this process and its descendants pause at these calls.
    pub fn install(self) -> Result<Listener> {
        let mut rules = match self.traced {
            Some(scope) => tracer::filter_rules(scope)?,
            None => BTreeMap::new(),
        };
        if self.mounts {
            rules.extend(mount_server::PAUSED_CALLS.map(|call| (call, Vec::new())));
        }
        let architecture = std::env::consts::ARCH.try_into()?;
        let on_match = SeccompAction::Trace(0);
        let filter = SeccompFilter::new(rules, SeccompAction::Allow, on_match, architecture)?;
        let program = BpfProgram::try_from(filter)?;
        match Listener::install(&Vec::from_iter(program.iter().map(for_listener))) {
            Err(error) if error.kind() == ErrorKind::ResourceBusy => bail!(
                "what fence runs in, such as a container, already has the one seccomp listener that the kernel allows"
            ),
            installed => installed.context("cannot add a seccomp listener"),
        }
    }
}

/// Rewrites one instruction of seccompiler's. That has no action for a listener, so `Trace` stands for
/// it. Every other verdict becomes "allow", since seccompiler kills a process that makes a 32-bit call.
fn for_listener(instruction: &seccompiler::sock_filter) -> libc::sock_filter {
    libc::sock_filter {
        code: instruction.code,
        jt: instruction.jt,
        jf: instruction.jf,
        k: match (u32::from(instruction.code), instruction.k) {
            (libc::BPF_RET, libc::SECCOMP_RET_TRACE) => libc::SECCOMP_RET_USER_NOTIF,
            (libc::BPF_RET, _) => libc::SECCOMP_RET_ALLOW,
            (_, operand) => operand,
        },
    }
}

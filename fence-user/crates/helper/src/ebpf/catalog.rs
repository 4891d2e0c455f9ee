//! The embedded programs, and which of them a run needs.

use std::ffi::CStr;

use fence_wire::helper::{Attachment, Options};

use super::handover::Handover;

/// What the programs are loaded for.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    Job {
        is_root: bool,
        has_passed_sockets: bool,
        /// Whether it may bind its `listen` ports below 1024.
        privileged_ports: bool,
    },
    /// With the maps of the attachment that it takes over from, if any.
    Attachment(&'a Attachment, Option<&'a Handover>),
}

/// The condition under which a program is loaded.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum LoadWhen {
    Always,
    InJail,
    ForAttachment,
    /// If a later job may use the same programs.
    ForReuse,
    ForRoot,
    ForVerbose,
    /// Only if sockets are passed to the job. Attached to the cgroups that created those sockets.
    ForPassedSockets,
}

/// A name, a `bpf_attach_type`, and when the program is loaded.
type CgroupProgram = (&'static str, u32, LoadWhen);

/// In the order of attaching. `sock_create` comes first, so
/// that new sockets have their state before any program filters them.
const HOOKS: [CgroupProgram; 28] = [
    ("sock_create", 2, LoadWhen::Always),
    ("sock_release", 34, LoadWhen::Always),
    ("recvmsg4", 19, LoadWhen::Always),
    ("recvmsg6", 20, LoadWhen::Always),
    ("getpeername4", 29, LoadWhen::Always),
    ("getpeername6", 30, LoadWhen::Always),
    ("getsockopt", 21, LoadWhen::Always),
    ("ingress", 0, LoadWhen::Always),
    ("before_egress", 1, LoadWhen::ForAttachment),
    ("egress", 1, LoadWhen::Always),
    ("name_check", 1, LoadWhen::Always),
    ("connect4", 10, LoadWhen::Always),
    ("connect6", 11, LoadWhen::Always),
    ("sendmsg4", 14, LoadWhen::Always),
    ("sendmsg6", 15, LoadWhen::Always),
    ("bind4", 8, LoadWhen::InJail),
    ("bind6", 9, LoadWhen::InJail),
    ("device", 6, LoadWhen::ForRoot),
    ("trace", 34, LoadWhen::ForVerbose),
    ("witness", 34, LoadWhen::ForReuse),
    ("passed_ingress", 0, LoadWhen::ForPassedSockets),
    ("passed_egress", 1, LoadWhen::ForPassedSockets),
    ("passed_connect4", 10, LoadWhen::ForPassedSockets),
    ("passed_connect6", 11, LoadWhen::ForPassedSockets),
    ("passed_sendmsg4", 14, LoadWhen::ForPassedSockets),
    ("passed_sendmsg6", 15, LoadWhen::ForPassedSockets),
    ("passed_recvmsg4", 19, LoadWhen::ForPassedSockets),
    ("passed_recvmsg6", 20, LoadWhen::ForPassedSockets),
];
/// Name prefixes of the programs that take longest to verify, with the slowest last.
const SLOWEST_TO_VERIFY: [&str; 7] = [
    "exec",
    "bind",
    "sendmsg",
    "connect",
    "ingress",
    "egress",
    "name_check",
];
/// Each tracing program, with its tracepoint.
const TRACEPOINTS: [(&str, &CStr, LoadWhen); 4] = [
    ("fork", c"sched_process_fork", LoadWhen::Always),
    ("exec", c"sched_process_exec", LoadWhen::Always),
    ("new_cgroup", c"cgroup_mkdir", LoadWhen::ForAttachment),
    (
        "joined_cgroup",
        c"cgroup_attach_task",
        LoadWhen::ForAttachment,
    ),
];

/// The cgroup programs that a run loads at its start.
pub(super) fn hooks(subject: Subject, options: Options) -> Vec<CgroupProgram> {
    let is_needed = |&(_, _, when): &CgroupProgram| subject.needs(when, options);
    HOOKS.into_iter().filter(is_needed).collect()
}

/// The tracing programs that it loads, each with its tracepoint.
pub(super) fn tracepoints(
    subject: Subject,
    options: Options,
) -> Vec<(&'static str, &'static CStr)> {
    let needed = TRACEPOINTS
        .into_iter()
        .filter(|&(.., when)| subject.needs(when, options));
    needed
        .map(|(name, tracepoint, _)| (name, tracepoint))
        .collect()
}

/// The names of both kinds.
pub(super) fn names(subject: Subject, options: Options) -> Vec<&'static str> {
    let hooks = hooks(subject, options).into_iter().map(|(name, ..)| name);
    let tracing = tracepoints(subject, options)
        .into_iter()
        .map(|(name, _)| name);
    hooks.chain(tracing).collect()
}

/// Greater for a program that takes longer to verify.
pub(super) fn slowness(program: &str) -> Option<usize> {
    SLOWEST_TO_VERIFY
        .iter()
        .position(|prefix| program.starts_with(prefix))
}

impl<'a> Subject<'a> {
    /// The targets of an attachment whose cgroup has processes that it does not cover.
    pub(super) fn selective(self) -> Option<&'a Attachment> {
        match self {
            Self::Attachment(targets, _) if targets.coverage.is_selective() => Some(targets),
            _ => None,
        }
    }

    fn needs(self, when: LoadWhen, options: Options) -> bool {
        match when {
            LoadWhen::Always => true,
            LoadWhen::InJail => matches!(self, Self::Job { .. }),
            LoadWhen::ForAttachment => matches!(self, Self::Attachment(..)),
            // Passed sockets belong to other cgroups, so nothing shows when the last has gone.
            LoadWhen::ForReuse => matches!(
                self,
                Self::Job {
                    has_passed_sockets: false,
                    ..
                }
            ),
            LoadWhen::ForRoot => matches!(self, Self::Job { is_root: true, .. }),
            LoadWhen::ForVerbose => options.verbose,
            LoadWhen::ForPassedSockets => matches!(
                self,
                Self::Job {
                    has_passed_sockets: true,
                    ..
                }
            ),
        }
    }
}

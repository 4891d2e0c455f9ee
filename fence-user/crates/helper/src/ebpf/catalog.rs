//! The embedded programs, and which of them a run needs.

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
    /// At once for an attachment. For a job, when the supervisor is about to pin an address.
    BeforePinning,
    ForRoot,
    ForVerbose,
    /// Only if sockets are passed to the job. Attached to the cgroups that created those sockets.
    ForPassedSockets,
}

/// A name, a `bpf_attach_type`, and when the program is loaded.
type CgroupProgram = (&'static str, u32, LoadWhen);

/// In the order of attaching. `sock_create` comes first, so
/// that new sockets have their state before any program filters them.
const HOOKS: [CgroupProgram; 27] = [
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
    NAME_CHECK,
    ("connect4", 10, LoadWhen::Always),
    ("connect6", 11, LoadWhen::Always),
    ("sendmsg4", 14, LoadWhen::Always),
    ("sendmsg6", 15, LoadWhen::Always),
    ("bind4", 8, LoadWhen::InJail),
    ("bind6", 9, LoadWhen::InJail),
    ("device", 6, LoadWhen::ForRoot),
    ("trace", 34, LoadWhen::ForVerbose),
    ("passed_ingress", 0, LoadWhen::ForPassedSockets),
    ("passed_egress", 1, LoadWhen::ForPassedSockets),
    ("passed_connect4", 10, LoadWhen::ForPassedSockets),
    ("passed_connect6", 11, LoadWhen::ForPassedSockets),
    ("passed_sendmsg4", 14, LoadWhen::ForPassedSockets),
    ("passed_sendmsg6", 15, LoadWhen::ForPassedSockets),
    ("passed_recvmsg4", 19, LoadWhen::ForPassedSockets),
    ("passed_recvmsg6", 20, LoadWhen::ForPassedSockets),
];
pub(super) const NAME_CHECK: CgroupProgram = ("name_check", 1, LoadWhen::BeforePinning);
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
pub(super) const TRACEPOINTS: [(&str, &str, LoadWhen); 4] = [
    ("fork", "sched_process_fork", LoadWhen::Always),
    ("exec", "sched_process_exec", LoadWhen::Always),
    ("new_cgroup", "cgroup_mkdir", LoadWhen::ForAttachment),
    (
        "joined_cgroup",
        "cgroup_attach_task",
        LoadWhen::ForAttachment,
    ),
];

/// The cgroup programs that a run loads at its start.
pub(super) fn hooks(subject: Subject, options: Options) -> Vec<CgroupProgram> {
    let is_needed = |&(_, _, when): &CgroupProgram| subject.needs(when, options);
    HOOKS.into_iter().filter(is_needed).collect()
}

/// The names of those, and of the run's tracing programs.
pub(super) fn names(subject: Subject, options: Options) -> Vec<&'static str> {
    let mut names = Vec::from_iter(hooks(subject, options).into_iter().map(|(name, ..)| name));
    for (name, _, when) in TRACEPOINTS {
        if subject.needs(when, options) {
            names.push(name);
        }
    }
    names
}

pub(super) fn tracepoint_of(program: &str) -> Option<&'static str> {
    let (_, tracepoint, _) = TRACEPOINTS
        .into_iter()
        .find(|&(name, ..)| name == program)?;
    Some(tracepoint)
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
            LoadWhen::ForAttachment | LoadWhen::BeforePinning => {
                matches!(self, Self::Attachment(..))
            }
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

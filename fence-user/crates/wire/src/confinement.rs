//! The error for a helper that a container or a systemd unit confines. The helper gives it, and so does
//! the supervisor if a seccomp filter has killed the helper first.

#[derive(Clone, Copy)]
pub struct Restriction {
    pub description: &'static str,
    /// The setting of a systemd unit that causes it.
    pub setting: &'static str,
}

pub const NO_SYS_ADMIN: Restriction = Restriction {
    description: "root lacks CAP_SYS_ADMIN",
    setting: "CapabilityBoundingSet=",
};
pub const SECCOMP: Restriction = Restriction {
    description: "a seccomp filter refuses bpf()",
    setting: "SystemCallFilter=",
};
pub const READ_ONLY_CGROUPS: Restriction = Restriction {
    description: "the cgroup filesystem is mounted read-only",
    setting: "ProtectControlGroups=",
};

/// One message with the causes and the fix.
pub fn explain(restrictions: &[Restriction]) -> String {
    let causes = Vec::from_iter(restrictions.iter().map(|it| it.description));
    let settings = Vec::from_iter(restrictions.iter().map(|it| it.setting));
    format!(
        "{}: start the container with --privileged and no seccomp profile, or remove {} from the systemd unit",
        causes.join(", and "),
        settings.join(" and ")
    )
}

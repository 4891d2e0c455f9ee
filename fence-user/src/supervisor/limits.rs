//! What a run leaves open or unwatched. SECURITY.md explains each id.

use crate::jail::Landlock;
use crate::policy::{FileMode, Loaded, Policy, Secret, SocketRule};
use crate::proxy::Setup;
use crate::receipt::{Limit, Recorder};

/// Those of every fence with this policy.
pub fn common(policy: &Policy, audit: bool) -> Vec<Limit> {
    let mut limits = vec![
        Limit::new(
            "allowed_hosts",
            "Data can go to the allowed hosts: a run that may reach a forge can push to any repository that its credentials reach, and labels under an allowed wildcard reach that domain's name servers.",
        ),
        Limit::new(
            "platform",
            "The system resolver is inside the fence because this is Linux. On macOS and Windows, tools of this kind leave it outside.",
        ),
        Limit::new(
            "server_name",
            "Only the names that open a connection in the clear are checked. Domain fronting, encrypted hellos, later requests, STARTTLS, UDP and pages changed after a zero-copy send can reach another tenant of an allowed address.",
        ),
    ];
    if audit {
        limits.push(Limit::new("audit", "This was an audit: host and address rules refused nothing. The denials are what they would have refused."));
    }
    if !policy.localhost_ports().is_empty() {
        limits.push(Limit::new("host_services", "The listed services of this host run outside the fence, and can reach the network on the job's behalf."));
    }
    limits
}

/// Those of `fence run`.
pub fn of_run(
    policy: &Policy,
    audit: bool,
    landlock: &Landlock,
    judges_unix_sockets: bool,
) -> Vec<Limit> {
    let mut limits = common(policy, audit);
    let mut add =
        |applies: bool, id, text: &str| limits.extend(applies.then(|| Limit::new(id, text)));
    add(
        true,
        "unrecorded",
        "Refused without a record: the host's Unix sockets, protected files, raw, packet, vsock and MPTCP sockets, joining multicast groups, io_uring, 32-bit system calls, and datagrams from the network.",
    );
    add(
        true,
        "shared_ports",
        "A service of this host that is bound to one interface and lets others share its port could be reached by a job that bound the same port.",
    );
    add(
        true,
        "files",
        match policy.files().mode {
            FileMode::Host => {
                "The job could write whatever its user can, such as a git hook or a shell profile, which an unfenced program may later execute."
            }
            _ => {
                "The job could change files that an unfenced program may later execute, such as a build script."
            }
        },
    );
    let guarded = !policy.all_sockets() && !judges_unix_sockets;
    let lists_abstract = policy
        .sockets()
        .iter()
        .any(|rule| matches!(rule, SocketRule::Abstract(_)));
    add(
        guarded && !landlock.abstract_sockets,
        "abstract_sockets",
        match lists_abstract {
            true => {
                "All of the host's abstract Unix sockets were open, since listing only one takes the bpf security module."
            }
            false => {
                "The host's abstract Unix sockets, such as X11's, were open. Closing them takes Landlock from Linux 6.12, or the bpf security module."
            }
        },
    );
    add(
        guarded && !landlock.path_sockets,
        "late_sockets",
        "The host's Unix sockets were covered by mounts. Outside /run, that misses one made after the start, bound by a relative path or in another network namespace, or reached through a second mount of its folder.",
    );
    add(
        policy.all_sockets(),
        "listed_sockets",
        "Every Unix socket of the host was open. What listens on one runs outside the fence.",
    );
    add(
        !policy.all_sockets() && !policy.sockets().is_empty(),
        "listed_sockets",
        "What listens on the listed Unix sockets runs outside the fence, and can act on the job's behalf.",
    );
    add(
        policy.nested(),
        "nested",
        "The job could mount in namespaces of its own, and from there rename a folder above a protected path.",
    );
    add(
        nix::unistd::getuid().is_root(),
        "root",
        "The job ran as root, without capabilities, with system paths read-only and disks hidden. It could read root's files, and write those outside the system paths.",
    );
    limits
}

/// Those of a run that is chained to a company's proxy.
pub fn of_proxy(setup: &Setup, loaded: &Loaded) -> Vec<Limit> {
    let mut limits = Vec::new();
    if setup.is_chained() {
        limits.push(Limit::new(
            "upstream_proxy",
            "The company's proxy resolved the names that went through it. fence could not vet their addresses, or hold them against deny_addresses.",
        ));
    }
    if matches!(loaded.secret(), Some(Secret::Readable)) {
        limits.push(Limit::new(
            "proxy_credentials",
            "The credentials of the company's proxy are in a file of the project, which the job could read. Keep them in the environment, or in a policy file outside the project.",
        ));
    }
    limits
}

/// Those of `fence attach`. `bypass` names the daemon that can look names up for the target.
pub fn of_attachment(policy: &Policy, audit: bool, bypass: Option<&str>) -> Vec<Limit> {
    let mut limits = common(policy, audit);
    limits.push(Limit::new(
        "attached",
        "Only outbound IP traffic was judged, and connections that were already open were left alone. Only `fence run` also closes the host's Unix sockets, callers from the network, packet and vsock sockets, leaving the cgroup, gaining privilege, and changes to files, the policy and this record.",
    ));
    limits.extend(bypass.map(|daemon| {
        Limit::new(
            "resolver_bypass",
            format!("Lookups can go through the socket of {daemon}, unseen. The addresses that they give are not pinned, so connections to them are refused."),
        )
    }));
    limits
}

pub fn details_lost() -> Limit {
    Limit::new(
        "details_lost",
        "The job outran the recorder. Some allowed connections, lookups, byte counts or command lines are missing.",
    )
}

pub fn pins_evicted() -> Limit {
    Limit::new(
        "pins_evicted",
        "The table of pinned addresses filled up, and its idlest were dropped. They open again when looked up.",
    )
}

pub fn cannot_cut() -> Limit {
    Limit::new(
        "cannot_cut",
        "A refused connection could not be reset. It sent nothing more, but its client may have hung.",
    )
}

pub fn record_on_stream() -> Limit {
    Limit::new(
        "shared_record",
        "The record went to a standard stream, which the job could write to as well.",
    )
}

pub fn replaced(path: &std::path::Path) -> Limit {
    let path = path.display();
    Limit::new(
        "policy_replaced",
        format!(
            "{path} was replaced from outside during the run, after which the job could change it. Check it before the next run."
        ),
    )
}

/// Records `limit`, and says it on standard error too.
pub fn announce(recorder: &mut Recorder, limit: Limit) {
    recorder.notice(&limit.text);
    recorder.limit(limit);
}

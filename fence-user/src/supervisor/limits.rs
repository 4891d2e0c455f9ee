//! What a run leaves open or unwatched. SECURITY.md explains each id.

use super::fence::Rules;
use crate::jail::{Landlock, PassedSocket};
use crate::policy::{FileMode, Loaded, Secret, SocketRule};
use crate::proxy::Setup;
use crate::receipt::Limit;
use fence_helper::protocol::UnixGuard;

pub const SECURITY_HOOKS: &str = "security_hooks";

/// Those of every fence with these rules.
pub fn common(rules: &Rules) -> Vec<Limit> {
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
    if rules.audit {
        limits.push(Limit::new("audit", "This was an audit: host and address rules refused nothing. The denials are what they would have refused."));
    }
    if rules.networks.opens_this_host() {
        limits.push(Limit::new("host_services", "The listed services of this host run outside the fence, and can reach the network on the job's behalf."));
    }
    limits
}

/// Those of `fence run`.
pub fn of_run(rules: &Rules, landlock: &Landlock, unix_guard: &UnixGuard) -> Vec<Limit> {
    let (policy, mut limits) = (&rules.policy, common(rules));
    limits.extend(security_hooks(unix_guard));
    let mut add =
        |applies: bool, id, text: &str| limits.extend(applies.then(|| Limit::new(id, text)));
    add(
        true,
        "unrecorded",
        "Refused without a record: the host's Unix sockets, protected files, raw, packet, vsock and MPTCP sockets, joining multicast groups, io_uring, sockets made through the 32-bit socketcall, and datagrams from the network.",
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
    let guarded = !policy.all_sockets() && *unix_guard != UnixGuard::Active;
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
        !policy.listen().is_empty(),
        "listen",
        &format!(
            "The job took callers from the network on {}. It could send anything to whoever called, and callers are not recorded.",
            policy.listen()
        ),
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

/// Says why the programs for Unix sockets are missing, where the kernel seemed to offer them.
pub fn security_hooks(unix_guard: &UnixGuard) -> Option<Limit> {
    let UnixGuard::Failed(why) = unix_guard else {
        return None;
    };
    let text = format!(
        "The bpf security module is active, but Unix sockets were not judged through it: {why}."
    );
    Some(Limit::new(SECURITY_HOOKS, text))
}

pub fn of_passed_sockets(sockets: &[PassedSocket]) -> Option<Limit> {
    let names = Vec::from_iter(sockets.iter().map(ToString::to_string)).join(", ");
    let text = format!(
        "The service manager passed the job {names}. It could send anything to whoever called there, and callers are not recorded."
    );
    (!sockets.is_empty()).then(|| Limit::new("passed_sockets", text))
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

/// Those of `fence attach`.
pub fn of_attachment(rules: &Rules) -> Vec<Limit> {
    let mut limits = common(rules);
    limits.push(Limit::new(
        "attached",
        "Only outbound IP traffic was judged, and connections that were already open were left alone. Only `fence run` also closes the host's Unix sockets, D-Bus and the lookups that it offers among them, callers from the network, packet and vsock sockets, leaving the cgroup, gaining privilege, and changes to files, the policy and this record.",
    ));
    limits
}

pub fn resolver_bypass(daemon: &str, fix: &str) -> Limit {
    Limit::new(
        "resolver_bypass",
        format!(
            "Lookups can go through the socket of {daemon}, unseen. The addresses that they give are not pinned, so connections to them are not on the list. {fix}"
        ),
    )
}

pub fn exempt_resolvers(cgroups: &str) -> Limit {
    Limit::new(
        "exempt_resolvers",
        format!("These serve lookups to the rest of the host, so they were not fenced: {cgroups}."),
    )
}

pub fn not_followed(path: &str) -> Limit {
    Limit::new(
        "host_not_followed",
        format!(
            "{path} changed where what is fenced could have written it, so fence kept to the earlier one."
        ),
    )
}

pub fn reload_failed() -> Limit {
    Limit::new(
        "reload_failed",
        "A reload failed part way and could not be undone. Rules of both policies may have been in force.",
    )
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

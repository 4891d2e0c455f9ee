//! The limits that a receipt lists: what a run leaves open or unmonitored. Those that depend on the
//! jail are defined with it. SECURITY.md explains each id.

use super::types::{Limit, Mode};
use crate::decision::Ruleset;

/// The limits of every run with these rules.
pub fn common(ruleset: &Ruleset, mode: Mode) -> Vec<Limit> {
    let mut limits = vec![
        Limit::new(
            "allowed_hosts",
            "Data can go to the allowed hosts: a run that may reach a Git host can push to any repository that its credentials reach, and labels under an allowed wildcard reach that domain's name servers.",
        ),
        Limit::new(
            "platform",
            "The system resolver is inside the fence because this is Linux. On macOS and Windows, tools of this kind leave it outside.",
        ),
        Limit::new(
            "server_name",
            "Only names that are sent in the clear are checked. Domain fronting, Encrypted Client Hello, STARTTLS, UDP, a granted upgrade or tunnel, a server that misreads where a request ends, and pages changed after a zero-copy send can reach another tenant of an allowed address.",
        ),
    ];
    if mode == Mode::Audit {
        limits.push(Limit::new("audit", "This was an audit: host and address rules refused nothing. The denials are what they would have refused. The rest of the fence stayed in force."));
    }
    if ruleset.policy().allows_every_name() {
        limits.push(Limit::new("open_list", "The list was open: every host name was allowed unless a rule denied it, so the job could send data anywhere, and reach a denied host under another name. Addresses that no lookup gave, private addresses and this host's services stayed closed unless listed."));
    }
    if ruleset.opens_this_host() {
        limits.push(Limit::new("host_services", "The listed services of this host run outside the fence, and can reach the network on the job's behalf."));
    }
    limits
}

/// The limits of `fence attach`.
pub fn of_attachment(ruleset: &Ruleset, mode: Mode) -> Vec<Limit> {
    let mut limits = common(ruleset, mode);
    limits.push(Limit::new(
        "attached",
        "Only outbound IP traffic was filtered, and connections that were already open were left alone. Only `fence run` also closes the host's Unix sockets, D-Bus among them, clients from the network, vsock sockets, packet sockets outside containers, leaving the cgroup, gaining privilege, and changes to files, the policy and this record.",
    ));
    limits
}

pub fn whole_host() -> Limit {
    Limit::new(
        "whole_host",
        "Root on this host could remove the fence, and so could a privileged container or a user of a container engine's socket. DHCP, neighbour discovery, the packet sockets of the host's own processes, and traffic that the host forwards, as for a virtual machine, were not filtered or recorded.",
    )
}

pub fn excepted(cgroups: &str) -> Limit {
    Limit::new(
        "excepted",
        format!(
            "These were neither fenced nor recorded, and could act on behalf of what was: {cgroups}."
        ),
    )
}

pub fn fence_removed() -> Limit {
    Limit::new(
        Limit::FENCE_REMOVED,
        "The fence was removed, or a part of it was killed, before its end. Traffic may have been neither fenced nor recorded.",
    )
}

pub fn ci_runner() -> Limit {
    Limit::new(
        "ci_runner",
        "The runner's own processes were not fenced, nor was anything before the action's step. What a step's own `fence run` refused is only in that run's receipt. A step could send data through its log and outputs, change the runner's files, and tamper with the report of the post step.",
    )
}

pub fn no_lockdown() -> Limit {
    Limit::new(
        Limit::NO_LOCKDOWN,
        "Later steps kept sudo or the Docker socket, with which they could remove the fence or get round it. Set `lockdown: true` to take both away.",
    )
}

pub fn containers() -> Limit {
    Limit::new(
        "containers",
        "The covered containers were open to all that was covered, with no rule. A container that is privileged, or has the host's PID and network namespaces, or can reach its engine's socket, could get past the fence.",
    )
}

pub fn packet_sockets(why: &str) -> Limit {
    Limit::new(
        "packet_sockets",
        format!(
            "A container with CAP_NET_RAW could send past the list through a packet socket, at least once fence had ended ({why}). Start containers with --cap-drop NET_RAW."
        ),
    )
}

pub fn namespace_unserved(why: &str) -> Limit {
    Limit::new(
        "namespace_unserved",
        format!(
            "A network namespace had no resolver ({why}). Its lookups failed, or in an audit were recorded only as traffic to port 53."
        ),
    )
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
            "{path} changed, but fence could not read it or what is fenced could have written it, so fence kept to the earlier one."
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
        "The job outran the recorder. Some allowed or inbound connections, lookups, byte counts or command lines are missing.",
    )
}

pub fn pins_evicted() -> Limit {
    Limit::new(
        "pins_evicted",
        "The table of pinned addresses filled up, and its idlest were dropped. They open again when looked up.",
    )
}

pub fn cannot_reset() -> Limit {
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

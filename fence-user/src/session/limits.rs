//! What the jail and the proxy do not enforce or record. SECURITY.md explains each id.

use fence_core::decision::Ruleset;
use fence_core::policy::{Context, FileMode, Policy, is_container_engine};
use fence_core::receipt::{Limit, Mode, limits};
use fence_wire::helper::UnixGuard;

use super::socket_gaps;
use crate::net::proxy::Setup;
use crate::os::privilege::run_owner;
use crate::sandbox::jail::{Landlock, PassedSocket};

/// The limits of `fence run`.
pub fn of_run(
    ruleset: &Ruleset,
    mode: Mode,
    landlock: &Landlock,
    unix_guard: &UnixGuard,
) -> Vec<Limit> {
    let (policy, mut limits) = (ruleset.policy(), limits::common(ruleset, mode));
    limits.extend(socket_gaps::limits(policy, landlock, unix_guard));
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
            "The job accepted clients from the network on {}. It could send anything to them, and they are not recorded.",
            policy.listen()
        ),
    );
    add(
        run_owner().is_root(),
        "root",
        match policy.files().mode {
            FileMode::Host => {
                "The job ran as root, without capabilities, with system paths read-only and disks hidden. It could read root's files, and write those outside the system paths."
            }
            _ => {
                "The job ran as root, without capabilities and with disks hidden. It could read root's files."
            }
        },
    );
    limits
}

/// An engine starts its containers in cgroups of its own, outside the job's.
pub fn of_containers(policy: &Policy, context: &Context) -> Option<Limit> {
    let is_engine = |socket| is_container_engine(socket, context);
    (policy.all_sockets() || policy.sockets().iter().any(is_engine)).then(|| Limit::new(
        Limit::CONTAINERS_UNSEEN,
        "The job could use a container engine. The traffic of its containers and image pulls was neither fenced nor recorded. To cover a running container, use `fence attach`.",
    ))
}

pub fn of_passed_sockets(sockets: &[PassedSocket]) -> Option<Limit> {
    let names = Vec::from_iter(sockets.iter().map(ToString::to_string)).join(", ");
    let text = format!(
        "The service manager passed the job {names}. It could send anything to their clients, which are not recorded."
    );
    (!sockets.is_empty()).then(|| Limit::new("passed_sockets", text))
}

/// The limit of a run that uses an upstream proxy.
pub fn of_proxy(setup: &Setup) -> Option<Limit> {
    setup.is_chained().then(|| Limit::new(
        "upstream_proxy",
        "The upstream proxy resolved the names that went through it. fence could not filter out their unsafe addresses, or check them against deny_addresses.",
    ))
}

/// What `secrets` and `repos` leave open.
pub fn of_routes(policy: &Policy) -> Vec<Limit> {
    let routes = policy.routes();
    let mut limits = Vec::new();
    let mut add =
        |applies: bool, id, text: &str| limits.extend(applies.then(|| Limit::new(id, text)));
    add(
        !routes.secrets.is_empty(),
        "secrets",
        "The job could use each key through its route, for any request that the route allows: it could spend money, and read or store data in that account.",
    );
    add(
        routes.repos.iter().any(|repo| !repo.push.is_empty()),
        "repos",
        "What the job pushed to an allowed branch is as public as that repository, and may have started its CI. A force-push cannot be told from any other.",
    );
    add(
        !routes.is_empty(),
        "credential_files",
        "fence searched for the routes' credentials in the project's own files and the user's settings. The job could read a copy in git's history, or in any other file that `files.hide` does not cover.",
    );
    limits
}

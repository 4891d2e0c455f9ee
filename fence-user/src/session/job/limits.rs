//! Which limits apply to the jail, the proxy and the routes of a run.

use fence_core::decision::Ruleset;
use fence_core::policy::{Context, Policy, is_container_engine};
use fence_core::receipt::{Limit, Mode, limits};
use fence_wire::helper::UnixGuard;
use fence_wire::jail::restrictions::Landlock;

use super::build::BuiltJail;
use super::socket_gaps;
use crate::net::proxy::Setup;
use crate::os::privilege::run_owner;
use crate::sandbox::outside::PassedSocket;
use crate::session::stages::Installed;

/// Every limit that is known at the start. `containers` is from [`of_containers`].
pub(super) fn of_job(
    installed: &Installed,
    built: &BuiltJail,
    containers: Option<Limit>,
    passed: &[PassedSocket],
) -> Vec<Limit> {
    let session = &installed.session;
    let mut found = of_jail(
        installed.firewall.ruleset(),
        session.options.mode(),
        &built.restrictions.landlock,
        &built.fenced.unix_guard,
    );
    found.extend(containers);
    found.extend(built.files.layout.limits.iter().cloned());
    found.extend(of_proxy(&built.rewriter.relays.proxy));
    found.extend(of_routes(session.policy()));
    found.extend(of_passed_sockets(passed));
    found
}

fn of_jail(
    ruleset: &Ruleset,
    mode: Mode,
    landlock: &Landlock,
    unix_guard: &UnixGuard,
) -> Vec<Limit> {
    let policy = ruleset.policy();
    let file_mode = policy.files().mode;
    let mut found = limits::common(ruleset, mode);
    found.extend(socket_gaps::limits(policy, landlock, unix_guard));
    found.push(limits::unrecorded());
    found.push(limits::shared_ports());
    found.push(limits::files(file_mode));
    if policy.all_sockets() || !policy.sockets().is_empty() {
        found.push(limits::listed_sockets(policy));
    }
    if !policy.listen().is_empty() {
        found.push(limits::listen(policy.listen()));
    }
    if run_owner().is_root() {
        found.push(limits::root(file_mode));
    }
    found
}

/// An engine starts its containers in cgroups of its own, outside the job's.
pub fn of_containers(policy: &Policy, context: &Context) -> Option<Limit> {
    let is_engine = |socket| is_container_engine(socket, context);
    let reaches_an_engine = policy.all_sockets() || policy.sockets().iter().any(is_engine);
    reaches_an_engine.then(limits::containers_unseen)
}

fn of_passed_sockets(sockets: &[PassedSocket]) -> Option<Limit> {
    if sockets.is_empty() {
        return None;
    }
    let names = Vec::from_iter(sockets.iter().map(ToString::to_string));
    Some(limits::passed_sockets(&names.join(", ")))
}

/// The limit of a run that uses an upstream proxy.
fn of_proxy(setup: &Setup) -> Option<Limit> {
    setup.is_chained().then(limits::upstream_proxy)
}

/// What `secrets` and `repos` leave open.
fn of_routes(policy: &Policy) -> Vec<Limit> {
    let routes = policy.routes();
    let mut found = Vec::new();
    if !routes.secrets.is_empty() {
        found.push(limits::secrets());
    }
    if routes.repos.iter().any(|repo| !repo.push.is_empty()) {
        found.push(limits::repos());
    }
    if !routes.is_empty() {
        found.push(limits::credential_files());
    }
    found
}

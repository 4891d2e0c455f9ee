//! The covered processes that can look up names unseen, over a connection that they made before fence attached.
//!
//! The bus fixes a client's rights when it connects, and ending the connection would end many a
//! service. So the record names these processes, and does not claim that lookups were fenced.

use std::path::{Path, PathBuf};

use fence_core::printable::shown;
use fence_core::receipt::{Limit, limits};
use fence_sys::cgroup;
use fence_wire::helper::LookupClient;

use super::ci_job::CiJob;

/// systemd's own daemons are always on the bus, and look up no name over it.
const SYSTEMD_PROGRAMS: [&str; 2] = ["/usr/lib/systemd", "/lib/systemd"];
const MAX_NAMED: usize = 5;

/// `resolvers` are the cgroups that are left unfenced, which have a limit of their own.
pub fn limit(
    mut clients: Vec<LookupClient>,
    resolvers: &[PathBuf],
    ci_job: Option<&CiJob>,
) -> Option<Limit> {
    let unfenced = Vec::from_iter(resolvers.iter().flat_map(|it| cgroup::processes(it)));
    clients.retain(|client| !unfenced.contains(&client.pid) && !is_part_of_systemd(client));
    // A CI job's record is of what its steps could do, and not of the machine's own daemons.
    if let Some(job) = ci_job {
        clients.retain(|client| client.uid == job.user.as_raw());
    }
    if clients.is_empty() {
        return None;
    }
    let mut names = Vec::from_iter(clients.iter().take(MAX_NAMED).map(name));
    if clients.len() > MAX_NAMED {
        names.push(format!("{} more", clients.len() - MAX_NAMED));
    }
    Some(limits::earlier_connections(&names.join(", ")))
}

fn is_part_of_systemd(client: &LookupClient) -> bool {
    SYSTEMD_PROGRAMS
        .iter()
        .any(|directory| Path::new(&client.program).starts_with(directory))
}

fn name(client: &LookupClient) -> String {
    format!("{} (pid {})", shown(Path::new(&client.program)), client.pid)
}

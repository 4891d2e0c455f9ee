//! The connections that were open before the programs were attached: records them, and ends those that
//! no rule could cover.
//!
//! Nobody saw the lookup behind one from before any fence. So the listed names are resolved, to see
//! which of them has its address.

use std::collections::HashSet;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use fence_common::lists::ListId;
use fence_common::table::{PeerKey, ProcessStamp};
use fence_core::firewall::{List, peer_of};
use fence_core::policy::HostName;
use fence_core::receipt::limits;
use fence_wire::helper::OpenConnection;
use hickory_proto::op::ResponseCode;
use hickory_proto::rr::RecordType;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use crate::net::dns::wire_name;
use crate::os::clock;
use crate::session::live::parts::Live;

/// For all the lookups together.
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_LOOKUPS_AT_ONCE: usize = 32;

struct Connection {
    who: ProcessStamp,
    peer: PeerKey,
    list: ListId,
    is_inherited: bool,
}

/// A listed name that some connection may be to.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Candidate {
    list: ListId,
    name: HostName,
    kind: RecordType,
}

pub async fn settle(live: &Live, open: Vec<OpenConnection>) -> Result<()> {
    let fence = &live.fence;
    let connections = Vec::from_iter(open.into_iter().map(|it| Connection::new(it, live)));
    let mut candidates = HashSet::new();
    for connection in connections.iter().filter(|it| !it.is_inherited) {
        fence.record(|recorder| recorder.limit(limits::earlier_traffic()));
        candidates.extend(connection.candidates(&fence.firewall().list(connection.list)));
    }
    let unresolved = resolve_and_pin(live, candidates).await;

    let mut in_doubt = HashSet::new();
    for connection in &connections {
        let firewall = fence.firewall();
        let list = firewall.list(connection.list);
        let is_in_doubt = !connection.is_inherited
            && connection
                .candidates(&list)
                .iter()
                .any(|it| unresolved.contains(it));
        if is_in_doubt {
            in_doubt.insert(bytemuck::cast::<_, [u64; 4]>(connection.peer));
        }
        // If the new policy lacks an inherited one, the kernel reports that as it does for a reload.
        let is_listed = connection.is_inherited || is_in_doubt || connection.is_allowed(&list);
        fence.record_with_decoder(|decoder| {
            decoder.record_open_connection(&firewall, connection.who, connection.peer, is_listed);
        });
    }
    fence.record_with_decoder(|decoder| {
        fence.firewall_mut().revoke_unlisted(|peer: &PeerKey| {
            let is_in_doubt = in_doubt.contains(&bytemuck::cast::<_, [u64; 4]>(*peer));
            decoder.describe(peer).filter(|_| !is_in_doubt)
        })
    })?;
    if !connections.is_empty() {
        live.helper.reset_revoked();
    }
    Ok(())
}

impl Connection {
    fn new(open: OpenConnection, live: &Live) -> Self {
        let peer: PeerKey = bytemuck::cast(open.peer);
        let who = ProcessStamp {
            time: 0,
            pid: open.pid,
            cgroup: peer.cgroup,
        };
        Self {
            who,
            peer,
            list: live.fence.list_of(who),
            is_inherited: open.is_inherited,
        }
    }

    fn is_allowed(&self, list: &List) -> bool {
        let name = list.host_of(&self.peer).map(Into::into);
        list.allows_open_connection(&self.peer, name)
    }

    /// None if a rule for its address, or a name that is pinned already, explains it.
    fn candidates(&self, list: &List) -> Vec<Candidate> {
        let (address, protocol, port) = peer_of(&self.peer);
        let network = list.ruleset().network(address);
        let is_named = list.host_of(&self.peer).is_some() && self.is_allowed(list);
        if network.local || network.open.contains(protocol, port) || is_named {
            return Vec::new();
        }
        let kind = if address.is_ipv4() {
            RecordType::A
        } else {
            RecordType::AAAA
        };
        let candidate = |name: &HostName| Candidate {
            list: self.list,
            name: name.clone(),
            kind,
        };
        list.exact_names(protocol, port).map(candidate).collect()
    }
}

/// Returns those that got no answer.
async fn resolve_and_pin(live: &Live, mut candidates: HashSet<Candidate>) -> HashSet<Candidate> {
    let permits = Rc::new(Semaphore::new(MAX_LOOKUPS_AT_ONCE));
    let mut lookups = JoinSet::new();
    for candidate in candidates.clone() {
        let live = live.clone();
        let permits = Rc::clone(&permits);
        lookups.spawn_local(async move {
            let _permit = permits.acquire().await;
            candidate.resolve_and_pin(&live).await.map(|()| candidate)
        });
    }
    let deadline = Instant::now() + TIMEOUT;
    while let Ok(Some(answered)) = timeout_at(deadline, lookups.join_next()).await {
        if let Ok(Some(candidate)) = answered {
            candidates.remove(&candidate);
        }
    }
    candidates
}

impl Candidate {
    /// Tries the search list as a client would.
    async fn resolve_and_pin(&self, live: &Live) -> Option<()> {
        let fence = &live.fence;
        let now = clock::monotonic;
        let names = fence
            .firewall()
            .list(self.list)
            .ruleset()
            .lookup_order(&self.name, None);
        for name in names {
            let answer = live
                .host
                .resolver
                .resolve(&wire_name(&name)?, self.kind)
                .await?;
            match answer.code {
                ResponseCode::NoError => {}
                ResponseCode::NXDomain => continue,
                _ => return None,
            }
            let mut firewall = fence.firewall_mut();
            let decision = firewall
                .list(self.list)
                .ruleset()
                .decide_alias(&self.name, &name);
            let addresses = Vec::from_iter(answer.addresses());
            let ttl = Duration::from_secs(answer.ttl.into());
            firewall
                .pin_answer(self.list, &decision, &addresses, ttl, now())
                .ok()?;
            break;
        }
        Some(())
    }
}

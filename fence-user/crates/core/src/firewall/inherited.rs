//! What an attachment takes over from the one before it, as read from that one's maps.

use std::collections::HashMap;
use std::time::Duration;

use fence_common::table::{AllowedServerName, NameBytes, NameId, ServerNameKey};

use super::lease::Lease;
use super::pins::{Place, Resolution};
use crate::decision::ListedName;
use crate::policy::HostName;

#[derive(Default)]
pub struct Inherited {
    /// That of its policy, which its sockets are marked with.
    pub(super) generation: u32,
    pub(super) names: HashMap<NameId, HostName>,
    pub(super) resolutions: Vec<Resolution>,
}

impl Inherited {
    pub fn new(generation: u32, names: impl Iterator<Item = (NameId, NameBytes)>) -> Self {
        let names = names.filter_map(|(id, name)| Some((id, host_name(&name)?)));
        Self {
            generation,
            names: names.collect(),
            resolutions: Vec::new(),
        }
    }

    /// `last_used` is that of the address. Pins of the hosts file are left out, since it is read again.
    pub fn add_pin(&mut self, key: &ServerNameKey, pin: &AllowedServerName, last_used: u64) {
        if pin.ttl != u32::MAX
            && let Some(listed_as) = self.names.get(&pin.name)
            && let Some(server_name) = host_name(&key.name)
        {
            let since = Duration::from_nanos(pin.since.max(last_used));
            let end = Duration::from_nanos(pin.since) + Duration::from_secs(pin.ttl.into());
            self.resolutions.push(Resolution {
                place: Place {
                    list: key.list,
                    address: key.address.into(),
                },
                server_name,
                name: ListedName {
                    asked: self.names.get(&pin.asked).unwrap_or(listed_as).clone(),
                    listed_as: listed_as.clone(),
                },
                lease: Lease {
                    since,
                    ttl: end.saturating_sub(since),
                },
            });
        }
    }
}

fn host_name(padded: &NameBytes) -> Option<HostName> {
    str::from_utf8(padded)
        .ok()?
        .trim_end_matches('\0')
        .parse()
        .ok()
}

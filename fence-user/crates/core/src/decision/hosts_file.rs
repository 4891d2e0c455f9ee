//! `/etc/hosts`.

use std::collections::HashMap;
use std::net::IpAddr;

use crate::policy::HostName;

/// Each address of the hosts file, with its names in order.
#[derive(Default)]
pub struct HostsFile(pub HashMap<IpAddr, Vec<HostName>>);

impl HostsFile {
    pub fn parse(text: &str) -> Self {
        let mut hosts = Self::default();
        for line in text.lines() {
            let mut words = line.split('#').next().unwrap_or(line).split_whitespace();
            // Block lists put many thousands of names on the unspecified address.
            let address = words.next().and_then(|word| word.parse::<IpAddr>().ok());
            if let Some(address) = address.filter(|address| !address.is_unspecified()) {
                hosts
                    .0
                    .entry(address.to_canonical())
                    .or_default()
                    .extend(words.flat_map(str::parse));
            }
        }
        hosts
    }

    pub fn addresses(&self, name: &HostName) -> Vec<IpAddr> {
        self.0
            .iter()
            .filter(|(_, names)| names.contains(name))
            .map(|(address, _)| *address)
            .collect()
    }
}

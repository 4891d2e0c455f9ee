//! Random policies as plain data, and what they mean, worked out the slow and obvious way.

use std::net::IpAddr;

use ipnet::IpNet;
use proptest::prelude::*;
use proptest::sample::select;

use crate::net::Protocol;
use crate::policy::matches_slowly;

/// Few names, addresses and ports, so that rules often overlap.
pub const NAMES: [&str; 4] = ["a.test", "b.test", "x.a.test", "y.x.a.test"];
pub const OWN: &str = "192.0.2.7";
pub const LINK_LOCAL: &str = "169.254.0.9";
const PRIVATE: &str = "10.0.0.1";
pub const ADDRESSES: [&str; 7] = [
    "198.51.100.1",
    "198.51.100.9",
    "2001:db8::1",
    PRIVATE,
    OWN,
    "127.0.0.1",
    LINK_LOCAL,
];
const WILDCARDS: [&str; 2] = ["*.a.test", "*.x.a.test"];
const PATTERNS: [&str; 4] = ["a*.test", "x.*.test", "y.*x.a.test", "*.*.a.test"];
const NETWORKS: [&str; 6] = [
    "198.51.100.0/24",
    "10.0.0.0/8",
    "192.0.2.0/24",
    "127.0.0.0/8",
    "0.0.0.0/0",
    "::/0",
];
const LAST_PORT: u16 = 3;

pub type Port = (Protocol, u16);

/// Every port that a rule can name, and one that only a rule without ports covers.
pub fn ports() -> impl Iterator<Item = Port> {
    (1..=LAST_PORT + 1).flat_map(|port| [(Protocol::Tcp, port), (Protocol::Udp, port)])
}

#[derive(Clone, Debug)]
pub struct Rule {
    denies: bool,
    target: &'static str,
    port: Option<u16>,
    udp: bool,
    private: bool,
    check_name: bool,
    quiet: bool,
}

#[derive(Clone, Debug)]
pub struct Model(Vec<Rule>);

pub fn policies() -> impl Strategy<Value = Model> {
    let targets = [
        &NAMES[..],
        &WILDCARDS,
        &WILDCARDS,
        &PATTERNS,
        &ADDRESSES,
        &NETWORKS,
        &["localhost", "localhost", "*"],
    ]
    .concat();
    let flag = prop::bool::weighted;
    let port = prop::option::weighted(0.7, 1..=LAST_PORT);
    let rule = (
        flag(0.3),
        select(targets),
        port,
        flag(0.2),
        flag(0.3),
        flag(0.7),
        flag(0.5),
    );
    let rule = rule.prop_map(|(denies, target, port, udp, private, check_name, quiet)| {
        let denies = denies || target == "*";
        let port = port.or((target == "localhost" && !denies).then_some(1));
        Rule {
            denies,
            target,
            port,
            udp: udp && port.is_some(),
            private: private || !target.contains('*'),
            check_name,
            quiet,
        }
    });
    prop::collection::vec(rule, 0..9).prop_map(Model)
}

impl Rule {
    fn network(&self) -> Option<IpNet> {
        self.target
            .parse()
            .ok()
            .or_else(|| Some(self.target.parse::<IpAddr>().ok()?.into()))
    }

    fn has_port(&self, (protocol, port): Port) -> bool {
        let has_protocol = self.udp == (protocol == Protocol::Udp) || self.denies && !self.udp;
        has_protocol && self.port.is_none_or(|own| own == port)
    }

    fn has_name(&self, name: &str) -> bool {
        matches_slowly(self.target, name)
    }

    fn has_address(&self, address: IpAddr) -> bool {
        self.target == "*" || self.network().is_some_and(|net| net.contains(&address))
    }

    fn key(&self) -> &'static str {
        if self.denies {
            "deny"
        } else if self.network().is_some() {
            "allow_addresses"
        } else {
            "allow"
        }
    }

    fn text(&self) -> String {
        let udp = if self.udp { "/udp" } else { "" };
        let ports = self
            .port
            .map_or(String::new(), |port| format!(", ports: [{port}{udp}]"));
        let options = match self.key() {
            "deny" => format!(", quiet: {}", self.quiet),
            "allow" => format!(
                ", private: {}, check_name: {}",
                self.private, self.check_name
            ),
            _ => String::new(),
        };
        let brackets = if self.target.contains(':') {
            ["[", "]"]
        } else {
            ["", ""]
        };
        format!(
            "{{ host: '{}'{ports}{options} }}",
            brackets.join(self.target)
        )
    }
}

pub fn is_local(address: IpAddr) -> bool {
    address.is_loopback() || address.to_string() == OWN
}

impl Model {
    pub fn text(&self) -> String {
        let list = |key| {
            let rules = self.0.iter().filter(|rule| rule.key() == key);
            format!(
                "{key}: [{}]\n",
                Vec::from_iter(rules.map(Rule::text)).join(", ")
            )
        };
        ["allow", "allow_addresses", "deny"].map(list).concat()
    }

    pub fn deny_rules(&self) -> Self {
        Self(self.0.iter().filter(|rule| rule.denies).cloned().collect())
    }

    pub fn allows_name(&self, name: &str, port: Port) -> bool {
        self.any_allows(port, |rule| rule.has_name(name)) && !self.denies_name(name, port)
    }

    pub fn may_look_up(&self, name: &str) -> bool {
        ports().any(|port| self.allows_name(name, port))
    }

    /// Whether an allow rule spells out `name`.
    pub fn spells_out(&self, name: &str) -> bool {
        self.0
            .iter()
            .any(|rule| !rule.denies && rule.target == name)
    }

    pub fn allows_address(&self, address: IpAddr, port: Port) -> bool {
        let is_listed = if is_local(address) {
            // A wide network does not open this host.
            let is_narrow = |rule: &Rule| rule.network().is_some_and(|net| is_local(net.addr()));
            let by_address =
                self.any_allows(port, |rule| rule.has_address(address) && is_narrow(rule));
            self.allows_name("localhost", port) && !self.denies_address([127, 0, 0, 1].into(), port)
                || by_address && !(address.is_loopback() && self.denies_name("localhost", port))
        } else {
            self.any_allows(port, |rule| rule.has_address(address))
        };
        is_listed && !self.denies_address(address, port)
    }

    /// Whether a name that resolved to `address` opens it.
    pub fn allows_resolved(&self, name: &str, address: IpAddr, port: Port) -> bool {
        if address.is_loopback() {
            return self.allows_address(address, port) && !self.denies_name(name, port);
        }
        let passes_vetting = match address.to_string().as_str() {
            OWN | LINK_LOCAL => false,
            PRIVATE => self.any_allows(port, |rule| rule.has_name(name) && rule.private),
            _ => true,
        };
        passes_vetting && self.allows_name(name, port) && !self.denies_address(address, port)
    }

    pub fn checks_name(&self, name: &str, address: IpAddr, port: Port) -> bool {
        let is_exempt = self.any_allows(port, |rule| rule.has_name(name) && !rule.check_name);
        port.0 == Protocol::Tcp && !is_exempt && !self.allows_address(address, port)
    }

    pub fn denies_name(&self, name: &str, port: Port) -> bool {
        self.any_denies(port, |rule| rule.has_name(name))
    }

    pub fn denies_address(&self, address: IpAddr, port: Port) -> bool {
        self.any_denies(port, |rule| rule.has_address(address))
    }

    pub fn denies_loudly(&self, name: &str, address: IpAddr, port: Port) -> bool {
        self.any_denies(port, |rule| {
            !rule.quiet && (rule.has_name(name) || rule.has_address(address))
        })
    }

    fn any_allows(&self, port: Port, matches: impl Fn(&Rule) -> bool) -> bool {
        self.rules_for(port)
            .any(|rule| !rule.denies && matches(rule))
    }

    fn any_denies(&self, port: Port, matches: impl Fn(&Rule) -> bool) -> bool {
        self.rules_for(port)
            .any(|rule| rule.denies && matches(rule))
    }

    fn rules_for(&self, port: Port) -> impl Iterator<Item = &Rule> {
        self.0.iter().filter(move |rule| rule.has_port(port))
    }
}

//! Simulates a run without a kernel: calls each component as the supervisor would, and builds a
//! receipt.

use std::net::IpAddr;
use std::time::Duration;

use bytemuck::Zeroable;
use fence_common::address::Target;
use fence_common::event::Cause;
use fence_common::table::PeerKey;
use fence_common::verdict::{Verdict, decide};
use serde_json::{Value, json};

use super::maps::ListMaps;
use super::model::{OWN, Port};
use crate::decision::{self, Access, Environment, HostsFile, Question, Route, Ruleset};
use crate::firewall::{Firewall, Settings};
use crate::policy::{Context, Policy, PolicySummary, parse_alone, parse_rule};
use crate::reason::Refusal;
use crate::receipt::Receipt;

const NOW: Duration = Duration::from_secs(1);
const TIME: &str = "2026-01-01T00:00:00Z";

/// Merges several policy files.
pub fn policy(texts: &[&str]) -> Policy {
    let parse = |text: &&str| {
        let policy = parse_alone(text.as_bytes(), &Context::without_files([].into()));
        policy
            .unwrap_or_else(|error| panic!("{error:#} in:\n{text}"))
            .statements()
            .to_vec()
    };
    texts.iter().flat_map(parse).collect()
}

pub struct Run {
    firewall: Firewall<ListMaps>,
    denials: Vec<Value>,
    allowed: Vec<Value>,
}

impl Run {
    pub fn new(policy: Policy, audit: bool) -> Self {
        let mut environment = Environment::default();
        environment.own.push(OWN.parse::<IpAddr>().unwrap().into());
        let settings = Settings {
            audit,
            proxy_only: false,
            control: Zeroable::zeroed(),
        };
        let ruleset = Ruleset::new(policy, environment);
        let firewall = Firewall::new(
            ListMaps::default(),
            ruleset,
            settings,
            HostsFile::default(),
            NOW,
        );
        Self {
            firewall: firewall.unwrap(),
            denials: Vec::new(),
            allowed: Vec::new(),
        }
    }

    pub fn reload(&mut self, policy: Policy) {
        self.firewall
            .set_policy(policy.into(), |_| None, NOW)
            .unwrap();
    }

    /// What `fence check` says of `target`.
    pub fn check(&self, target: &str, (protocol, port): Port) -> bool {
        let target = if target.contains(':') {
            format!("[{target}]")
        } else {
            target.into()
        };
        let asked = parse_rule(&format!("{target}:{port}/{protocol}")).unwrap();
        let verdict = Question::new(&asked, self.firewall.ruleset()).verdict();
        matches!(verdict, decision::Verdict::Allowed { .. })
    }

    /// Whether the resolver gives the job `address`, which is what `name` resolves to.
    pub fn look_up(&mut self, name: &str, address: IpAddr) -> bool {
        let decision = self
            .firewall
            .decide_lookup(&name.parse().unwrap(), None, NOW);
        if let Err(refusal) = &decision.access {
            self.deny(json!({ "kind": "dns", "host": name }), refusal);
            if !self.firewall.is_audit() {
                return false;
            }
        }
        let failed = self
            .firewall
            .pin_answer(&decision, &[address], NOW, NOW)
            .unwrap();
        for (address, refusal) in &failed {
            self.deny(
                json!({ "kind": "dns", "host": name, "address": address }),
                refusal,
            );
        }
        failed.is_empty() || self.firewall.is_audit()
    }

    /// The verdict of the compiled tables.
    pub fn connect(&mut self, address: IpAddr, (protocol, port): Port) -> Option<Access> {
        let target = Target::new(address.into(), port, protocol.number());
        let (verdict, name) = decide(self.firewall.maps(), &target);
        let key = PeerKey::new(target, name);
        let (access, cause) = match verdict {
            Verdict::Open => (Some(Access::Open), None),
            Verdict::Checked => (Some(Access::Checked), None),
            Verdict::Local => (None, Some(Cause::HOST_SERVICE)),
            Verdict::Unlisted => (None, Some(Cause::UNLISTED)),
            Verdict::Denied => (None, Some(Cause::DENIED_ADDRESS)),
        };
        let row = |host| json!({ "kind": "connect", "host": host, "address": address, "port": port, "protocol": protocol, "count": 1 });
        if let Some(cause) = cause {
            let host = self.firewall.name_of(&key).map(ToString::to_string);
            self.deny(row(host), &self.firewall.why_refused(&key, cause));
        }
        if access.is_some() || self.firewall.is_audit() {
            self.allowed.push(row(self.firewall.endpoint(&key).host));
        }
        access
    }

    /// The proxy's verdict on `name`, which resolves to `address`, or with no name on `address`.
    pub fn proxy(&self, name: Option<&str>, address: IpAddr, port: u16) -> Result<Access, Refusal> {
        let ruleset = self.firewall.ruleset();
        let Some(name) = name else {
            return ruleset.decide_proxied(&self.firewall.route_to_address(address, port), port);
        };
        let asked = ruleset.route_to_name(&name.parse().unwrap());
        ruleset.decide_proxied(&asked, port)?;
        ruleset.decide_proxied(&Route::resolved(asked.name.unwrap(), address), port)
    }

    pub fn receipt(&self) -> Receipt {
        let policy = self.firewall.ruleset().policy();
        let summary = PolicySummary {
            allow: policy.allow_rules(),
            deny: policy.deny_rules(),
            ..PolicySummary::default()
        };
        let receipt = json!({
            "version": 1, "mode": if self.firewall.is_audit() { "audit" } else { "enforce" },
            "run": { "id": "1", "command": ["job"], "started": TIME, "ended": TIME },
            "platform": { "os": "linux", "kernel": "6.1", "dns": "fenced" },
            "policy": summary, "denials": self.denials, "allowed": self.allowed,
            "events_lost": 0, "denials_omitted": 0, "limits": [],
        });
        crate::receipt::parse(receipt.to_string().as_bytes())
            .unwrap()
            .last
    }

    fn deny(&mut self, mut row: Value, refusal: &Refusal) {
        let rest = json!({
            "reason": refusal.reason, "quiet": refusal.quiet, "command": ["job"], "pid": 1, "count": 1,
            "first_seen": TIME, "last_seen": TIME,
        });
        row.as_object_mut()
            .unwrap()
            .extend(rest.as_object().unwrap().clone());
        self.denials.push(row);
    }
}

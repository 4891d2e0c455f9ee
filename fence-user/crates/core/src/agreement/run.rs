//! Simulates a run without a kernel: calls each component as the supervisor would, and builds a
//! receipt.

use std::net::IpAddr;
use std::time::Duration;

use bytemuck::Zeroable;
use fence_common::address::Target;
use fence_common::event::Cause;
use fence_common::lists::ListId;
use fence_common::table::PeerKey;
use fence_common::verdict::{Verdict, decide};
use serde_json::{Value, json};

use super::maps::ListMaps;
use super::model::{OWN, Port};
use crate::decision::{
    self, Access, Destination, Environment, HostsFile, Question, Relay, Ruleset, SearchList,
};
use crate::firewall::{
    Action, BaseName, Circumstances, Firewall, Grounds, Inherited, Lookup, LookupVerdict,
    RecordKind, Settings, Subject,
};
use crate::policy::{Context, Host, Policy, PolicySummary, parse_alone, parse_rule};
use crate::reason::Refusal;
use crate::receipt::{Mode, Receipt};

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

/// The circumstances of a lookup under `fence run`, with no `--ask`.
pub fn plain_run() -> Circumstances<'static> {
    Circumstances {
        now: NOW,
        own_name: None,
        is_attached: false,
        base_name: &BaseName::NotChecked,
        awaits_user: &|_| false,
    }
}

pub struct Run {
    firewall: Firewall<ListMaps>,
    denials: Vec<Value>,
    allowed: Vec<Value>,
}

impl Run {
    pub fn new(policy: Policy, mode: Mode) -> Self {
        let mut environment = Environment::default();
        environment.own.push(OWN.parse::<IpAddr>().unwrap().into());
        let settings = Settings {
            audit: mode == Mode::Audit,
            proxy_only: false,
            follows_origins: false,
            control: Zeroable::zeroed(),
        };
        let ruleset = Ruleset::new(policy, environment);
        let firewall = Firewall::new(
            ListMaps::default(),
            &ruleset,
            settings,
            HostsFile::default(),
            Inherited::default(),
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
            .set_policy(policy.into(), |_: &PeerKey| None, NOW)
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

    pub fn set_search_domain(&mut self, domain: &str) {
        let search = SearchList(vec![domain.parse().unwrap()]);
        self.firewall.set_resolvers(&[], search).unwrap();
    }

    pub fn decide_lookup(&self, lookup: &Lookup, circumstances: &Circumstances) -> LookupVerdict {
        self.firewall.shared().decide_lookup(lookup, circumstances)
    }

    /// Whether the resolver gives the job `address`, which is what `name` resolves to.
    pub fn look_up(&mut self, name: &str, address: IpAddr) -> bool {
        let lookup = Lookup {
            subject: Subject::Host(name.parse().unwrap()),
            kind: RecordKind::Common,
        };
        let verdict = self.decide_lookup(&lookup, &plain_run());
        if let Grounds::DeniedName(host, refusal) = &verdict.grounds {
            self.deny(json!({ "kind": "dns", "host": host.as_str() }), refusal);
        }
        let Action::Resolve(decision) = verdict.action else {
            return false;
        };
        let pinned = self
            .firewall
            .pin_answer(ListId::SHARED, &decision, &[address], NOW, NOW)
            .unwrap();
        if let Some((address, refusal)) = &pinned.denial {
            self.deny(
                json!({ "kind": "dns", "host": name, "address": address }),
                refusal,
            );
        }
        pinned.withheld.is_empty()
    }

    /// The verdict of the compiled tables.
    pub fn connect(&mut self, address: IpAddr, (protocol, port): Port) -> Option<Access> {
        let target = Target::new(address.into(), port, protocol.number());
        let (verdict, name) = decide(self.firewall.maps(), &target);
        let key = PeerKey::new(target, name, Default::default());
        let (access, cause) = match verdict {
            Verdict::Open => (Some(Access::Open), None),
            Verdict::Checked => (Some(Access::Checked), None),
            Verdict::Local => (None, Some(Cause::HOST_SERVICE)),
            Verdict::Unlisted => (None, Some(Cause::UNLISTED)),
            Verdict::Denied => (None, Some(Cause::DENIED_ADDRESS)),
        };
        let row = |host| json!({ "kind": "connect", "host": host, "address": address, "port": port, "protocol": protocol, "count": 1 });
        if let Some(cause) = cause {
            let host = self
                .firewall
                .shared()
                .name_of(&key)
                .map(ToString::to_string);
            self.deny(
                row(host),
                &self
                    .firewall
                    .why_refused(&self.firewall.shared(), &key, cause),
            );
        }
        if access.is_some() || self.firewall.is_audit() {
            self.allowed
                .push(row(self.firewall.shared().endpoint(&key).host));
        }
        access
    }

    /// The proxy's verdict on `name`, which resolves to `address`, or with no name on `address`.
    pub fn proxy(&self, name: Option<&str>, address: IpAddr, port: u16) -> Result<Access, Refusal> {
        let host = name.map_or(Host::Address(address), |name| {
            Host::Name(name.parse().unwrap())
        });
        let decide = |to: &Destination| self.firewall.ruleset().decide_dial(Relay::Proxy, to, port);
        let asked = self
            .firewall
            .shared()
            .destination_of(Relay::Proxy, &host, port);
        let access = decide(&asked)?;
        match host {
            Host::Address(_) => Ok(access),
            Host::Name(_) => decide(&Destination::resolved(asked.name.unwrap(), address)),
        }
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

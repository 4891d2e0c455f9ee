//! Property tests on random policies: every component that gives a verdict agrees with a slow
//! reference model, and following a denial's advice allows the denied traffic.

mod lookups;
mod maps;
mod model;
mod run;

use std::net::IpAddr;

use model::{ADDRESSES, LINK_LOCAL, Model, NAMES, Port, is_local, policies, ports};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use run::{Run, policy};

use crate::decision::Access;
use crate::net::Protocol;
use crate::policy::Context;
use crate::receipt::{Mode, Suggester};

/// A connection to an address, either directly or by a name that resolves to it.
#[derive(Clone, Copy, Debug)]
struct Visit {
    name: Option<&'static str>,
    address: IpAddr,
    port: Port,
}

impl Visit {
    fn succeeds(self, run: &mut Run) -> bool {
        self.name.is_none_or(|name| run.look_up(name, self.address))
            && run.connect(self.address, self.port).is_some()
    }

    fn is_denied(self, model: &Model) -> bool {
        let as_localhost = model.denies_name("localhost", self.port)
            || model.denies_address([127, 0, 0, 1].into(), self.port);
        model.denies_address(self.address, self.port)
            || is_local(self.address) && as_localhost
            || self
                .name
                .is_some_and(|name| model.denies_name(name, self.port))
    }

    /// Whether some allow rules could let it succeed.
    fn can_be_allowed(self, model: &Model) -> bool {
        let is_unsafe = is_local(self.address) && !self.address.is_loopback()
            || self.address.to_string() == LINK_LOCAL;
        !(self.is_denied(model) || self.name.is_some() && is_unsafe)
    }
}

fn addresses() -> impl Strategy<Value = IpAddr> {
    select(&ADDRESSES[..]).prop_map(|address| address.parse().unwrap())
}

fn visits() -> impl Strategy<Value = Visit> {
    (
        prop::option::weighted(0.7, select(&NAMES[..])),
        addresses(),
        select(Vec::from_iter(ports())),
    )
        .prop_map(|(name, address, port)| Visit {
            name,
            address,
            port,
        })
}

/// A denial's advice as a policy file, if it is a flag. `port` is the one that the job wanted.
fn advised_policy(fix: &str, (protocol, port): Port) -> Option<String> {
    let (flag, rule) = fix.strip_prefix("--")?.split_once(' ')?;
    let key = if flag == "allow" {
        "allow"
    } else {
        "allow_addresses"
    };
    let rule = rule
        .trim_matches('\'')
        .replace("PORT", &format!("{port}/{protocol}"));
    let quote = if rule.starts_with('{') { "" } else { "'" };
    Some(format!("{key}: [{quote}{rule}{quote}]"))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(11), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn check_the_resolver_the_proxy_and_the_kernel_agree_with_the_model(
        earlier in policies(), model in policies(), name in select(&NAMES[..]), address in addresses(),
    ) {
        // What an earlier policy left in the tables must make no difference.
        let mut run = Run::new(policy(&[&earlier.text()]), Mode::Enforce);
        run.look_up(name, address);
        run.reload(policy(&[&model.text()]));

        let may_look_up = ports().any(|port| model.allows_name(name, port));
        let is_useful = |port| if address.is_loopback() {
            model.allows_address(address, port)
        } else {
            model.allows_resolved(name, address, port)
        };
        prop_assert_eq!(run.look_up(name, address), may_look_up && ports().any(is_useful));

        for port in ports() {
            prop_assert_eq!(run.check(name, port), model.allows_name(name, port));
            let by_address = model.allows_address(address, port);
            prop_assert_eq!(run.check(&address.to_string(), port), by_address);
            let localhost = model.allows_address([127, 0, 0, 1].into(), port);
            prop_assert_eq!(run.check("localhost", port), localhost);

            let access = if model.checks_name(name, address, port) { Access::Checked } else { Access::Open };
            let by_name = model.allows_resolved(name, address, port);
            let direct = (by_address || by_name).then_some(access);
            prop_assert_eq!(run.connect(address, port), direct, "{:?}", port);
            if let (Protocol::Tcp, number) = port {
                prop_assert_eq!(run.proxy(None, address, number).ok(), direct);
                let proxied = run.proxy(Some(name), address, number);
                let expected = (by_name && model.allows_name(name, port)).then_some(access);
                prop_assert_eq!(proxied.clone().ok(), expected);
                if let Err(refusal) = proxied && !is_local(address) && !model.denies_name(name, port) {
                    prop_assert!(!(refusal.quiet && model.denies_loudly(name, address, port)));
                }
            }
        }
    }

    #[test]
    fn following_the_advice_allows_what_was_denied_unless_a_deny_rule_covers_it(model in policies(), visit in visits()) {
        let mut texts = vec![model.text()];
        // A lookup does not tell the port, so the connection may need advice of its own.
        for _ in 0..4 {
            let mut run = Run::new(policy(&Vec::from_iter(texts.iter().map(String::as_str))), Mode::Enforce);
            if visit.succeeds(&mut run) {
                let was_open = texts.len() == 1 || model.allows_address(visit.address, visit.port);
                prop_assert!(was_open || !visit.is_denied(&model) || visit.address.is_loopback());
                return Ok(());
            }
            let denial = run.receipt().denials.remove(0);
            let Some(advised) = denial.fix.as_deref().and_then(|fix| advised_policy(fix, visit.port)) else {
                let is_lookup = denial.attempt.port.is_none();
                prop_assert!(!visit.can_be_allowed(&model) || is_lookup && denial.attempt.reason != crate::Reason::NotListed, "{:?}", denial);
                return Ok(());
            };
            if texts.contains(&advised) {
                // Only advice with a blank for the port can be filled in with one that is denied.
                prop_assert!(denial.fix.unwrap().contains("PORT") && visit.is_denied(&model), "{} changed nothing", advised);
                return Ok(());
            }
            texts.push(advised);
        }
        prop_assert!(false, "the advice does not end: {:?}", texts);
    }

    #[test]
    fn a_suggestion_allows_what_an_audit_used_and_lists_nothing_that_is_denied(
        model in policies(), visits in prop::collection::vec(visits(), 1..4),
    ) {
        let mut audit = Run::new(policy(&[&model.text()]), Mode::Audit);
        // Visit bare addresses first. After a lookup has pinned an address, connections to it are
        // attributed to that name.
        let mut visits = visits;
        visits.sort_by_key(|visit| visit.name.is_some());
        for visit in &visits {
            visit.succeeds(&mut audit);
        }
        let receipt = audit.receipt();
        let nowhere = Context::without_files(Default::default());
        let mut suggester = Suggester::new(&nowhere, |_| false);
        suggester.add(receipt.clone());
        let suggested = suggester.finish().unwrap().to_string();
        // A name whose very lookup is denied is left out, whatever its address rules let through.
        let denied_lookups = receipt.denials.iter().filter(|it| it.attempt.port.is_none() && it.attempt.reason == crate::Reason::Denied);
        visits.retain(|visit| denied_lookups.clone().all(|denial| denial.attempt.host.as_deref() != visit.name));
        let deny_rules = model.deny_rules().text();
        for visit in visits.iter().filter(|visit| visit.can_be_allowed(&model)) {
            let mut run = Run::new(policy(&[&deny_rules, &suggested]), Mode::Enforce);
            let is_for_loopback = visit.name.is_some() && visit.address.is_loopback();
            prop_assert!(visit.succeeds(&mut run) || is_for_loopback, "{:?} fails with:\n{}", visit, suggested);
        }
        let merged = Run::new(policy(&[&deny_rules, &suggested]), Mode::Enforce);
        for text in policy(&[&suggested]).allow_rules() {
            let rule = crate::policy::parse_rule(&text).unwrap();
            let target = rule.target.to_string();
            let (protocol, ports) = rule.opens().ranges().next().unwrap();
            let is_open = merged.check(target.trim_matches(['[', ']']), (protocol, *ports.start()));
            prop_assert!(is_open, "a deny rule covers {} of:\n{}", text, suggested);
        }
    }
}

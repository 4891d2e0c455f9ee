//! The verdict on every kind of DNS query, against the model.

use std::net::IpAddr;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::model::{ADDRESSES, Model, NAMES, is_local, policies, ports};
use super::run::{Run, plain_run, policy};
use crate::firewall::{Action, BaseName, Circumstances, Grounds, Lookup, RecordKind, Subject};
use crate::policy::HostName;
use crate::reason::Reason;
use crate::receipt::Mode;

const MODES: [Mode; 2] = [Mode::Enforce, Mode::Audit];
const KINDS: [RecordKind; 3] = [RecordKind::Common, RecordKind::Rare, RecordKind::Withheld];
/// No rule of the model matches a name under it, except a deny rule for `*`.
const SEARCH_DOMAIN: &str = "corp.example";

fn start(model: &Model, mode: Mode) -> Run {
    Run::new(policy(&[&model.text()]), mode)
}

fn of_host(name: &str, kind: RecordKind) -> Lookup {
    Lookup {
        subject: Subject::Host(name.parse().unwrap()),
        kind,
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(12), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_name_goes_upstream_only_if_listed_or_audited_and_is_reported_if_not_listed(
        model in policies(), name in select(&NAMES[..]), kind in select(&KINDS[..]),
        mode in select(&MODES[..]), is_attached: bool,
    ) {
        let circumstances = Circumstances { is_attached, ..plain_run() };
        let verdict = start(&model, mode).decide_lookup(&of_host(name, kind), &circumstances);

        let is_listed = model.may_look_up(name);
        let audits_a_service = mode == Mode::Audit && is_attached;
        if !is_listed && mode == Mode::Enforce {
            prop_assert!(matches!(verdict.action, Action::NoSuchName));
        } else if kind == RecordKind::Common || kind == RecordKind::Rare && audits_a_service {
            prop_assert!(matches!(verdict.action, Action::Resolve(_)));
        } else {
            prop_assert!(matches!(verdict.action, Action::NoRecords));
        }
        if is_listed {
            prop_assert_eq!(verdict.grounds, Grounds::Listed);
        } else {
            prop_assert!(matches!(verdict.grounds, Grounds::DeniedName(host, _) if host.as_str() == name));
        }
    }

    #[test]
    fn the_user_is_asked_only_about_a_name_that_would_be_denied_as_not_listed(
        model in policies(), name in select(&NAMES[..]),
    ) {
        let run = start(&model, Mode::Enforce);
        let lookup = of_host(name, RecordKind::Common);
        let unasked = run.decide_lookup(&lookup, &plain_run());
        let asked = run.decide_lookup(&lookup, &Circumstances { awaits_user: &|_| true, ..plain_run() });

        if matches!(&unasked.grounds, Grounds::DeniedName(_, refusal) if refusal.reason == Reason::NotListed) {
            prop_assert!(matches!(asked.action, Action::AwaitUser));
            prop_assert!(!ports().all(|port| model.denies_name(name, port)));
        } else {
            prop_assert_eq!(asked.grounds, unasked.grounds);
        }
    }

    #[test]
    fn an_expansion_goes_upstream_only_if_a_rule_spells_out_a_base_name_that_does_not_exist(
        model in policies(), base in select(&NAMES[..]),
    ) {
        let mut run = start(&model, Mode::Enforce);
        run.set_search_domain(SEARCH_DOMAIN);
        let lookup = of_host(&format!("{base}.{SEARCH_DOMAIN}"), RecordKind::Common);
        let decide = |base_name| run.decide_lookup(&lookup, &Circumstances { base_name, ..plain_run() });
        let nonexistent = BaseName::Nonexistent(base.parse().unwrap());
        let is_exact = model.spells_out(base) && model.may_look_up(base);

        let first = decide(&BaseName::NotChecked).action;
        prop_assert_eq!(matches!(first, Action::CheckBaseName(name) if name.as_str() == base), is_exact);
        prop_assert_eq!(matches!(decide(&nonexistent).action, Action::Resolve(_)), is_exact);
        let refused = decide(&BaseName::MayExist);
        prop_assert!(matches!(refused.action, Action::NoSuchName));
        prop_assert_eq!(refused.grounds == Grounds::Routine, model.may_look_up(base));
    }

    #[test]
    fn this_host_is_answered_for_without_a_query_unless_its_name_is_listed(
        model in policies(), name in select(&NAMES[..]), mode in select(&MODES[..]),
    ) {
        let run = start(&model, mode);
        let own_name: HostName = name.parse().unwrap();
        let circumstances = Circumstances { own_name: Some(&own_name), ..plain_run() };
        let is_loopback = |name| {
            let verdict = run.decide_lookup(&of_host(name, RecordKind::Common), &circumstances);
            matches!(verdict.action, Action::Answer(addresses) if addresses.iter().all(IpAddr::is_loopback))
        };
        prop_assert!(is_loopback("localhost") && is_loopback("app.localhost"));
        prop_assert_eq!(is_loopback(name), !model.may_look_up(name));
    }

    #[test]
    fn only_an_audit_sends_a_reverse_lookup_or_an_invalid_name_upstream(
        model in policies(), address in select(&ADDRESSES[..]), mode in select(&MODES[..]), is_attached: bool,
    ) {
        let run = start(&model, mode);
        let circumstances = Circumstances { is_attached, ..plain_run() };
        let decide = |subject| run.decide_lookup(&Lookup { subject, kind: RecordKind::Rare }, &circumstances);
        let address: IpAddr = address.parse().unwrap();

        let reverse = decide(Subject::Reverse { address, name: "1.in-addr.arpa".parse().unwrap() });
        prop_assert_eq!(matches!(reverse.action, Action::NoSuchName), mode == Mode::Enforce);
        let is_reachable = is_local(address) || ports().any(|port| model.allows_address(address, port));
        prop_assert_eq!(reverse.grounds == Grounds::Routine, is_reachable);

        let invalid = decide(Subject::Invalid("a\\.b".into()));
        prop_assert_eq!(matches!(invalid.action, Action::PassThrough), mode == Mode::Audit && is_attached);
        prop_assert_eq!(invalid.grounds, Grounds::DeniedQuery("a\\.b".into(), Reason::InvalidName));
    }
}

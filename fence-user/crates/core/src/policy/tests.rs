use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::decision::{Destination, Environment, Question, Ruleset, Verdict};
use crate::net::Protocol;
use crate::policy::statement::Origin;
use crate::policy::{HostName, Layer, Policy, Ports, Statement, Term, matches_slowly, parse_rule};

/// Few labels and few ports, so that rules often overlap.
const NAME: &str = "(a|b|ab)(\\.(a|b|ab)){0,2}";
const PATTERN: &str = "(a|ab|a\\*|\\*b|\\*a\\*|a\\*b|\\*)(\\.(\\*|b\\*))?\\.(a|b|\\*b)";
const LAST_PORT: u16 = 6;

/// A rule as plain data, matched the obvious way.
#[derive(Clone, Debug)]
struct Plain {
    denies: bool,
    pattern: String,
    ports: Option<(u16, u16)>,
    udp: bool,
}

impl Plain {
    fn matches(&self, name: &str, protocol: Protocol, port: u16) -> bool {
        let host = matches_slowly(&self.pattern, name);
        let transport = self.udp == (protocol == Protocol::Udp) || self.denies && !self.udp;
        host && transport
            && self
                .ports
                .is_none_or(|(first, last)| (first..=last).contains(&port))
    }

    fn term(&self) -> Term {
        let ports = self
            .ports
            .map(|(first, last)| format!(":{first}-{last}"))
            .unwrap_or_default();
        let rule = parse_rule(&format!(
            "{}{ports}{}",
            self.pattern,
            if self.udp { "/udp" } else { "" }
        ))
        .unwrap();
        if self.denies {
            Term::Deny(rule)
        } else {
            Term::Allow(rule)
        }
    }
}

fn plain() -> impl Strategy<Value = Plain> {
    let ports =
        proptest::option::of((1..LAST_PORT, 1..LAST_PORT).prop_map(|(a, b)| (a.min(b), a.max(b))));
    (
        prop::bool::weighted(0.3),
        any::<bool>(),
        prop_oneof!["(a|b|ab)(\\.(a|b))?", PATTERN],
        ports,
        prop::bool::weighted(0.2),
    )
        .prop_map(|(denies, wildcard, name, ports, udp)| Plain {
            denies,
            pattern: if wildcard { format!("*.{name}") } else { name },
            ports,
            udp,
        })
}

fn policy<'a>(rules: impl IntoIterator<Item = &'a Plain>) -> Policy {
    let mut policy = Policy::default();
    for rule in rules {
        policy.add(Statement {
            term: rule.term(),
            origin: Origin {
                layer: Layer::User,
                position: None,
                preset: None,
            },
        });
    }
    policy.finish()
}

fn is_open(policy: &Policy, name: &HostName, protocol: Protocol, port: u16) -> bool {
    let ruleset = Ruleset::new(policy.clone(), Environment::default());
    ruleset
        .decide(&Destination::by_name(name.clone().into()))
        .on(protocol, port)
        .is_ok()
}

fn points() -> impl Iterator<Item = (Protocol, u16)> {
    [Protocol::Tcp, Protocol::Udp]
        .into_iter()
        .flat_map(|protocol| {
            (1..=LAST_PORT)
                .chain([u16::MAX])
                .map(move |port| (protocol, port))
        })
}

fn ports() -> impl Strategy<Value = Ports> {
    let end = || prop_oneof![1..=LAST_PORT, Just(u16::MAX)];
    vec(
        (
            prop_oneof![Just(Protocol::Tcp), Just(Protocol::Udp)],
            end(),
            end(),
        ),
        0..5,
    )
    .prop_map(|ranges| {
        ranges
            .into_iter()
            .fold(Ports::default(), |set, (protocol, first, last)| {
                set.union(&Ports::range(protocol, first..=last))
            })
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_index_and_check_agree_with_the_obvious_matcher(rules in vec(plain(), 0..10), name in NAME) {
        let policy = policy(&rules);
        let access = policy.name_access(&name.parse().unwrap());
        for (protocol, port) in points() {
            let any = |denies| rules.iter().any(|rule| rule.denies == denies && rule.matches(&name, protocol, port));
            let expected = any(false) && !any(true);
            prop_assert_eq!(is_open(&policy, &name.parse().unwrap(), protocol, port), expected);
            prop_assert_eq!(access.as_ref().is_ok_and(|access| access.ports.contains(protocol, port)), expected);
            let asked = parse_rule(&format!("{name}:{port}/{protocol}")).unwrap();
            let ruleset = Ruleset::new(policy.clone(), Environment::default());
            let verdict = Question::new(&asked, &ruleset).verdict();
            prop_assert_eq!(matches!(verdict, Verdict::Allowed { .. }), expected);
        }
    }

    #[test]
    fn a_rule_that_is_said_not_to_widen_opens_nothing(rules in vec(plain(), 0..10), extra in plain(), name in NAME) {
let before = policy(&rules);
let after = policy(rules.iter().chain([&extra]));
        let name = name.parse().unwrap();
        let opens = points().any(|(protocol, port)| {
            is_open(&after, &name, protocol, port) && !is_open(&before, &name, protocol, port)
        });
        prop_assert!(!opens || before.is_widened_by(&extra.term()));
        prop_assert!(!opens || !after.changes_from(&before).widened.is_empty());
    }

    #[test]
    fn covers_and_overlaps_agree_with_the_names_that_match(a in PATTERN, b in PATTERN, names in vec(NAME, 60)) {
let outer = parse_rule(&a).unwrap().target;
let inner = parse_rule(&b).unwrap().target;
        for name in names.iter().filter(|name| matches_slowly(&b, name)) {
            let is_shared = matches_slowly(&a, name);
            prop_assert!(is_shared || !outer.covers(&inner), "{}", name);
            prop_assert!(!is_shared || outer.overlaps(&inner), "{}", name);
        }
    }

    #[test]
    fn port_sets_obey_their_definitions(a in ports(), b in ports()) {
        for (protocol, port) in points() {
            let has = |set: &Ports| set.contains(protocol, port);
            prop_assert_eq!(has(&a.union(&b)), has(&a) || has(&b));
            prop_assert_eq!(has(&a.minus(&b)), has(&a) && !has(&b));
            prop_assert_eq!(has(&a.intersection(&b)), has(&a) && has(&b));
            prop_assert_eq!(a.ranges().any(|(p, range)| p == protocol && range.contains(&port)), has(&a));
        }
        prop_assert_eq!(a.minus(&b).union(&a.intersection(&b)), a);
    }

    #[test]
    fn whatever_parses_reads_back_from_its_canonical_text(
        text in "(https://|\\*\\.|\\[| )?(a|a\\*|B\\.|ü|10\\.0\\.0\\.0|::ffff:1\\.2\\.3\\.4|2001:db8::){1,2}(/8|/32)?\\]?(:(1|80-90|0))?(/udp|/)?",
        options in "(, ports: \\[1, 3-4/udp\\])?(, private: (true|false))?(, check_name: false)?(, quiet: true)?",
    ) {
        for text in [format!("{{ host: \"{text}\"{options} }}"), text] {
            if let Ok(rule) = parse_rule(&text) {
                prop_assert_eq!(parse_rule(&rule.to_string()).unwrap(), rule);
            }
        }
    }
}

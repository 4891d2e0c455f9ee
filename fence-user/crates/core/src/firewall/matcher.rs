//! Compiles the patterns of `origins` into the automaton that the kernel runs over a cgroup's name.
//! [`fence_common::lists`] says what for.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Result, ensure};
use fence_common::engines::EngineFacts;
use fence_common::lists::{MAX_STEPS, StepKey};

use crate::policy::{Selection, Selector, UNIT_SUFFIXES};

/// The names of the cgroups of BuildKit's steps, with the systemd driver and with the cgroupfs one.
pub const BUILD_CGROUPS: [&str; 2] = ["*.slice:docker:*", "buildkit"];
const CONTAINER_ID_DIGITS: usize = 64;
const HEX_DIGITS: &[u8] = b"0123456789abcdef";

/// A deterministic automaton. It starts in its first state.
pub(super) struct Matcher {
    pub states: Vec<MatcherState>,
}

pub(super) struct MatcherState {
    /// A byte or [`StepKey::ANY_OTHER`], and the index of the state that it leads to.
    pub steps: Vec<(u32, usize)>,
    /// What a name that ends here is the name of.
    pub outcome: Outcome,
}

#[derive(Debug, PartialEq)]
pub(super) enum Outcome {
    Container,
    Build,
    Unit(Selection),
    Other,
}

#[derive(Clone, Copy, PartialEq)]
enum Token {
    Byte(u8),
    HexDigit,
    AnyByte,
    AnyBytes,
}

#[derive(PartialEq)]
enum Meaning<'a> {
    Container,
    Build,
    AnyUnit,
    Selected(&'a Selector),
}

struct Pattern<'a> {
    tokens: Vec<Token>,
    meaning: Meaning<'a>,
}

/// Each pattern that can still match, by its index, with how many of its tokens have.
type Positions = BTreeSet<(usize, usize)>;

impl Matcher {
    /// The usual subset construction: a state is all the positions that some input leads to.
    pub fn compile(selectors: &Selection) -> Result<Self> {
        let patterns = patterns(selectors);
        let start = skip_wildcards(&patterns, (0..patterns.len()).map(|index| (index, 0)));
        let mut indexes = HashMap::from([(start.clone(), 0)]);
        let mut found = vec![start];
        let mut states = Vec::new();
        let mut size = 0;
        while let Some(positions) = found.get(states.len()).cloned() {
            let mut steps = Vec::new();
            for input in inputs(&patterns, &positions) {
                let next = advance(&patterns, &positions, input);
                let index = *indexes.entry(next).or_insert_with_key(|next| {
                    found.push(next.clone());
                    found.len() - 1
                });
                steps.push((input, index));
            }
            size += steps.len() + 1;
            ensure!(
                size <= MAX_STEPS as usize,
                "the `unit` patterns of `origins` are too many or too alike for the kernel: use fewer that start with `*`, or that have several"
            );
            let outcome = outcome(&patterns, &positions);
            states.push(MatcherState { steps, outcome });
        }
        Ok(Self { states })
    }
}

fn patterns(selectors: &Selection) -> Vec<Pattern<'_>> {
    let mut patterns = Vec::new();
    let mut add = |tokens, meaning| patterns.push(Pattern { tokens, meaning });
    for prefix in EngineFacts::all().flat_map(|engine| engine.cgroup_prefixes) {
        for suffix in ["", ".scope"] {
            let id = vec![Token::HexDigit; CONTAINER_ID_DIGITS];
            add(
                [tokens(prefix), id, tokens(suffix)].concat(),
                Meaning::Container,
            );
        }
    }
    for pattern in BUILD_CGROUPS {
        add(tokens(pattern), Meaning::Build);
    }
    for suffix in UNIT_SUFFIXES {
        add(tokens(&format!("*{suffix}")), Meaning::AnyUnit);
    }
    for selector in selectors.iter().filter(|it| !it.is_for_containers()) {
        add(tokens(selector.pattern()), Meaning::Selected(selector));
    }
    patterns
}

fn tokens(pattern: &str) -> Vec<Token> {
    let token = |byte| match byte {
        b'*' => Token::AnyBytes,
        b'?' => Token::AnyByte,
        byte => Token::Byte(byte),
    };
    pattern.bytes().map(token).collect()
}

/// Adds the positions that follow a `*`, which may match nothing.
fn skip_wildcards(
    patterns: &[Pattern],
    positions: impl Iterator<Item = (usize, usize)>,
) -> Positions {
    let mut all = Positions::new();
    for (index, mut at) in positions {
        all.insert((index, at));
        while patterns[index].tokens.get(at) == Some(&Token::AnyBytes) {
            at += 1;
            all.insert((index, at));
        }
    }
    all
}

/// The inputs that can lead to different states.
fn inputs(patterns: &[Pattern], positions: &Positions) -> BTreeSet<u32> {
    let mut inputs = BTreeSet::from([StepKey::ANY_OTHER]);
    for &(index, at) in positions {
        match patterns[index].tokens.get(at) {
            Some(&Token::Byte(byte)) => inputs.extend([u32::from(byte)]),
            Some(Token::HexDigit) => inputs.extend(HEX_DIGITS.iter().map(|&it| u32::from(it))),
            _ => {}
        }
    }
    inputs
}

fn advance(patterns: &[Pattern], positions: &Positions, input: u32) -> Positions {
    let byte = u8::try_from(input).ok();
    let next = |&(index, at): &(usize, usize)| {
        let fits = match *patterns[index].tokens.get(at)? {
            Token::AnyBytes => return Some((index, at)),
            Token::AnyByte => true,
            Token::Byte(wanted) => byte == Some(wanted),
            Token::HexDigit => byte.is_some_and(|it| HEX_DIGITS.contains(&it)),
        };
        fits.then_some((index, at + 1))
    };
    skip_wildcards(patterns, positions.iter().filter_map(next))
}

fn outcome(patterns: &[Pattern], positions: &Positions) -> Outcome {
    let complete = positions
        .iter()
        .filter(|&&(index, at)| at == patterns[index].tokens.len());
    let matched = Vec::from_iter(complete.map(|&(index, _)| &patterns[index].meaning));
    if matched.contains(&&Meaning::Container) {
        Outcome::Container
    } else if matched.contains(&&Meaning::Build) {
        Outcome::Build
    } else if matched.contains(&&Meaning::AnyUnit) {
        let selectors = matched.iter().filter_map(|meaning| match meaning {
            Meaning::Selected(selector) => Some((*selector).clone()),
            _ => None,
        });
        Outcome::Unit(selectors.collect())
    } else {
        Outcome::Other
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{RngSeed, TestRunner};

    use super::*;
    use crate::receipt::Origin;

    fn run<'a>(matcher: &'a Matcher, name: &str) -> &'a Outcome {
        let mut state = &matcher.states[0];
        for byte in name.bytes() {
            let on = |input| state.steps.iter().find(|step| step.0 == input);
            let (_, next) = on(byte.into()).or(on(StepKey::ANY_OTHER)).unwrap();
            state = &matcher.states[*next];
        }
        &state.outcome
    }

    #[test]
    fn the_matcher_selects_a_unit_as_its_patterns_do() {
        let config = ProptestConfig {
            cases: 40,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        };
        let patterns = prop::collection::vec("[xy.*?]{1,4}", 1..4);
        let names = prop::collection::vec("[xyz.]{1,5}\\.(service|scope)", 40);
        let agrees = |(patterns, names): (Vec<String>, Vec<String>)| {
            let selectors = Selection::from_iter(patterns.iter().flat_map(|it| Selector::unit(it)));
            let matcher = Matcher::compile(&selectors).unwrap();
            for name in names {
                let origin = Origin {
                    unit: Some(name.clone()),
                    ..Origin::default()
                };
                let matching = selectors.iter().filter(|it| it.matches(&origin));
                prop_assert_eq!(
                    run(&matcher, &name),
                    &Outcome::Unit(matching.cloned().collect())
                );
            }
            Ok(())
        };
        TestRunner::new(config)
            .run(&(patterns, names), agrees)
            .unwrap();
    }

    #[test]
    fn containers_builds_and_slices_are_no_units_whatever_the_patterns() {
        let matcher = Matcher::compile(&[Selector::Unit("*".into())].into()).unwrap();
        let id = "0f".repeat(32);
        for name in [
            format!("docker-{id}.scope"),
            format!("libpod-{id}.scope"),
            id.clone(),
        ] {
            assert_eq!(run(&matcher, &name), &Outcome::Container);
        }
        assert_eq!(run(&matcher, "system.slice:docker:x1"), &Outcome::Build);
        assert_eq!(run(&matcher, "system.slice"), &Outcome::Other);
        let monitor = run(&matcher, &format!("libpod-conmon-{id}.scope"));
        assert!(matches!(monitor, Outcome::Unit(selection) if selection.len() == 1));
    }

    #[test]
    fn two_hundred_wildcards_fit_and_an_explosion_of_states_is_refused() {
        let compile = |pattern: fn(u32) -> String, count| {
            Matcher::compile(&(0..count).map(|n| Selector::Unit(pattern(n))).collect())
        };
        assert!(compile(|n| format!("team{n}-*.service"), 200).is_ok());
        let refused = compile(|n| format!("*{}*", char::from(b'g' + n as u8)), 18);
        assert!(refused.is_err_and(|error| error.to_string().contains("too many")));
    }
}

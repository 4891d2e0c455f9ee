//! Whatever reads as a rule is printed as text that reads back as the same rule.

#![no_main]

use fence_user::fuzzing::parse_rule;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(rule) = parse_rule(text) {
        let printed = rule.to_string();
        let again = parse_rule(&printed).map_err(|mistake| mistake.to_string());
        assert_eq!(again, Ok(rule), "{text:?} was printed as {printed:?}");
    }
});

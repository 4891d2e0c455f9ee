//! `.netrc`: words, in which `machine HOST` or `default` starts an entry.

use crate::credentials::sieve::{Owner, Sieve};

/// Writes the entries that are left anew, so that no comment or macro carries a password.
pub fn netrc(text: &str, sieve: &mut Sieve) -> String {
    let mut words = Words { rest: text };
    let mut left = String::new();
    let mut is_kept = false;
    while let Some(key) = words.next() {
        if key.starts_with('#') {
            if words.rest_of_line().contains("password") {
                sieve.keeps(Owner::Unknown);
            }
            continue;
        }
        // `default` is a login for every host, and so for none in particular.
        let value = if key == "default" {
            ""
        } else {
            words.next().unwrap_or_default()
        };
        match key {
            "default" => is_kept = sieve.keeps(Owner::Unknown),
            "machine" => is_kept = sieve.keeps(Owner::At(value.trim_matches('"'))),
            "login" | "user" | "password" | "account" | "port" => {}
            _ => continue,
        }
        if is_kept {
            left += format!("{key} {value}").trim_end();
            left.push('\n');
        }
    }
    left
}

struct Words<'a> {
    rest: &'a str,
}

impl<'a> Words<'a> {
    /// A word in double quotes may have spaces, and keeps its quotes.
    fn next(&mut self) -> Option<&'a str> {
        let text = self.rest.trim_start();
        let mut is_quoted = text.starts_with('"');
        let mut is_escaped = false;
        let mut end = text.len();
        for (at, letter) in text.char_indices().skip(1) {
            if !is_quoted && letter.is_whitespace() {
                end = at;
                break;
            }
            is_quoted &= letter != '"' || is_escaped;
            is_escaped = letter == '\\' && !is_escaped;
        }
        let (word, rest) = text.split_at(end);
        self.rest = rest;
        (!word.is_empty()).then_some(word)
    }

    fn rest_of_line(&mut self) -> &'a str {
        let (line, rest) = self.rest.split_once('\n').unwrap_or((self.rest, ""));
        self.rest = rest;
        line
    }
}

//! As much of git's command line as tells which files a command would change.

use std::ffi::{OsStr, OsString};

/// The options before the subcommand that take their value from the next argument.
const GLOBAL_WITH_VALUE: [&str; 7] = [
    "-C",
    "-c",
    "--attr-source",
    "--config-env",
    "--git-dir",
    "--namespace",
    "--work-tree",
];

pub struct CommandLine<'a> {
    /// The options before the subcommand.
    pub global: &'a [OsString],
    /// The subcommand.
    pub name: &'a str,
    /// What follows it.
    pub rest: &'a [OsString],
}

/// A subcommand's arguments.
#[derive(Default)]
pub struct Arguments<'a> {
    /// Each option with its value. `-qm` counts as `-q` and `-m`.
    options: Vec<(String, Option<&'a OsStr>)>,
    pub operands: Vec<&'a OsStr>,
    /// What follows `--`.
    pub paths: Vec<&'a OsStr>,
}

impl<'a> CommandLine<'a> {
    pub fn parse(arguments: &'a [OsString]) -> Option<Self> {
        let mut at = 0;
        while arguments.get(at)?.as_encoded_bytes().starts_with(b"-") {
            let takes_value = GLOBAL_WITH_VALUE
                .iter()
                .any(|option| arguments[at] == *option);
            at += if takes_value { 2 } else { 1 };
        }
        Some(Self {
            global: &arguments[..at],
            name: arguments[at].to_str()?,
            rest: &arguments[at + 1..],
        })
    }

    /// `with_value` lists the options that take a value, separated by spaces.
    pub fn arguments(&self, with_value: &str) -> Arguments<'a> {
        let mut parser = Parser {
            with_value,
            rest: self.rest.iter(),
            parsed: Arguments::default(),
        };
        while let Some(argument) = parser.next_argument() {
            match argument.to_str() {
                Some("--") => parser.read_paths(),
                Some(long) if long.starts_with("--") => parser.read_long_option(long),
                Some(short) if short.starts_with('-') && short != "-" => {
                    parser.read_short_options(&short[1..]);
                }
                _ => parser.parsed.operands.push(argument),
            }
        }
        parser.parsed
    }
}

struct Parser<'a, 'list> {
    with_value: &'list str,
    rest: std::slice::Iter<'a, OsString>,
    parsed: Arguments<'a>,
}

impl<'a> Parser<'a, '_> {
    fn read_paths(&mut self) {
        while let Some(path) = self.next_argument() {
            self.parsed.paths.push(path);
        }
    }

    fn read_long_option(&mut self, text: &'a str) {
        let (name, value) = match text.split_once('=') {
            Some((name, value)) => (name, Some(value.as_ref())),
            None if self.takes_value(text) => (text, self.next_argument()),
            None => (text, None),
        };
        self.parsed.options.push((name.into(), value));
    }

    /// A letter that takes a value has the rest of `letters` for it, or else the next argument.
    fn read_short_options(&mut self, letters: &'a str) {
        let mut letters = letters.chars();
        while let Some(letter) = letters.next() {
            let name = format!("-{letter}");
            if self.takes_value(&name) {
                let value = match letters.as_str() {
                    "" => self.next_argument(),
                    attached => Some(attached.as_ref()),
                };
                self.parsed.options.push((name, value));
                return;
            }
            self.parsed.options.push((name, None));
        }
    }

    fn next_argument(&mut self) -> Option<&'a OsStr> {
        self.rest.next().map(OsString::as_os_str)
    }

    fn takes_value(&self, option: &str) -> bool {
        self.with_value.split(' ').any(|known| known == option)
    }
}

impl<'a> Arguments<'a> {
    /// Whether one of `names`, which are separated by spaces, was given.
    pub fn has(&self, names: &str) -> bool {
        self.find(names).is_some()
    }

    pub fn value(&self, names: &str) -> Option<&'a OsStr> {
        let (_, value) = self.find(names)?;
        *value
    }

    /// The operands from number `first` on, and then the paths.
    pub fn paths_from(&self, first: usize) -> Vec<&'a OsStr> {
        self.operands
            .iter()
            .skip(first)
            .chain(&self.paths)
            .copied()
            .collect()
    }

    fn find(&self, names: &str) -> Option<&(String, Option<&'a OsStr>)> {
        self.options
            .iter()
            .rfind(|(option, _)| names.split(' ').any(|name| name == option))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_not_taken_for_operands() {
        let words = "-C a --no-pager merge -qm text -Xours --onto=x - b -- c".split(' ');
        let words = Vec::from_iter(words.map(OsString::from));
        let line = CommandLine::parse(&words).unwrap();
        let arguments = line.arguments("-m -X");
        assert_eq!((line.name, line.global.len()), ("merge", 3));
        assert_eq!(arguments.paths_from(0), ["-", "b", "c"]);
        assert_eq!(
            ["-m", "-X", "--onto"].map(|name| arguments.value(name).unwrap()),
            ["text", "ours", "x"]
        );
    }
}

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
    pub global: &'a [OsString],
    pub name: &'a str,
    rest: &'a [OsString],
}

/// A subcommand's arguments.
#[derive(Default)]
pub struct Arguments<'a> {
    /// Each option with its value. Short ones that were written together are apart.
    options: Vec<(String, Option<&'a OsStr>)>,
    pub operands: Vec<&'a OsStr>,
    /// What follows `--`.
    pub paths: Vec<&'a OsStr>,
}

impl<'a> CommandLine<'a> {
    pub fn parse(arguments: &'a [OsString]) -> Option<Self> {
        let mut at = 0;
        while arguments.get(at)?.as_encoded_bytes().starts_with(b"-") {
            at += 1 + usize::from(
                GLOBAL_WITH_VALUE
                    .iter()
                    .any(|option| arguments[at] == *option),
            );
        }
        Some(Self {
            global: &arguments[..at],
            name: arguments[at].to_str()?,
            rest: &arguments[at + 1..],
        })
    }

    /// `with_value` lists the options that take a value, separated by spaces.
    pub fn arguments(&self, with_value: &str) -> Arguments<'a> {
        let takes_value = |option: &str| with_value.split(' ').any(|known| known == option);
        let (mut parsed, mut rest) = (
            Arguments::default(),
            self.rest.iter().map(OsString::as_os_str),
        );
        while let Some(argument) = rest.next() {
            match argument
                .to_str()
                .filter(|text| text.starts_with('-') && *text != "-")
            {
                None => parsed.operands.push(argument),
                Some("--") => parsed.paths.extend(rest.by_ref()),
                Some(long) if long.starts_with("--") => {
                    parsed.options.push(match long.split_once('=') {
                        Some((name, value)) => (name.into(), Some(value.as_ref())),
                        None => (
                            long.into(),
                            takes_value(long).then(|| rest.next()).flatten(),
                        ),
                    })
                }
                Some(short) => {
                    for (at, letter) in short.char_indices().skip(1) {
                        let (name, after) =
                            (format!("-{letter}"), &short[at + letter.len_utf8()..]);
                        if takes_value(&name) {
                            parsed.options.push((
                                name,
                                if after.is_empty() {
                                    rest.next()
                                } else {
                                    Some(after.as_ref())
                                },
                            ));
                            break;
                        }
                        parsed.options.push((name, None));
                    }
                }
            }
        }
        parsed
    }
}

impl<'a> Arguments<'a> {
    /// Whether one of `names`, which are separated by spaces, was given.
    pub fn has(&self, names: &str) -> bool {
        self.find(names).is_some()
    }

    pub fn value(&self, names: &str) -> Option<&'a OsStr> {
        self.find(names)?.1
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

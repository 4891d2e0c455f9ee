//! The format of `GITHUB_OUTPUT` and `GITHUB_STATE`: `name=value`, or `name<<END`, lines, and `END`.

use std::collections::BTreeMap;
use std::env;
use std::fs::File;
use std::io::Write;

use anyhow::{Context, Result, bail};

pub(super) struct StepFile(File);

impl StepFile {
    /// Opens the file that the runner names in `variable`.
    pub fn open(variable: &str) -> Result<Self> {
        let path = env::var_os(variable)
            .with_context(|| format!("{variable} is not set: is this a GitHub runner?"))?;
        let file = File::options().append(true).create(true).open(path);
        Ok(Self(
            file.with_context(|| format!("cannot write ${variable}"))?,
        ))
    }

    /// `value` must be one line.
    pub fn set(&mut self, name: &str, value: impl std::fmt::Display) -> Result<()> {
        Ok(writeln!(self.0, "{name}={value}")?)
    }
}

pub(super) fn parse(text: &str) -> Result<BTreeMap<&str, String>> {
    let mut values = BTreeMap::new();
    let mut lines = text.split('\n');
    while let Some(line) = lines.next() {
        let heredoc = line
            .split_once("<<")
            .filter(|(name, _)| !name.contains('='));
        match (heredoc, line.split_once('=')) {
            (Some((name, end)), _) => {
                if !lines.clone().any(|line| line == end) {
                    bail!("the value of {name:?} has no closing {end:?}");
                }
                let value = Vec::from_iter(lines.by_ref().take_while(|line| *line != end));
                values.insert(name, value.join("\n"));
            }
            (None, Some((name, value))) => {
                values.insert(name, value.into());
            }
            (None, None) if line.is_empty() => {}
            (None, None) => bail!("the line {line:?} is not NAME=VALUE"),
        }
    }
    Ok(values)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_the_runner_reads_them() {
        let values = parse("a=1\n\nb=x<<y\nc<<E=F\none\nd=two\nE=F\na=last\n").unwrap();
        let expected = [("a", "last"), ("b", "x<<y"), ("c", "one\nd=two")];
        assert_eq!(
            values,
            expected.map(|(name, value)| (name, value.into())).into()
        );
        assert!(parse("a<<END\nnever closed\n").is_err() && parse("word\n").is_err());
    }
}

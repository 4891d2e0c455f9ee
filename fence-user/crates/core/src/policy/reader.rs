//! Collects the statements of one source.

use std::path::Path;
use std::sync::Arc;

use super::context::Context;
use super::error::{PolicyError, policy_error, quoted};
use super::files::PolicyPath;
use super::rule::{List, Rule};
use super::statement::{Layer, Origin, Statement, Term};
use super::table::{At, Many};
use super::warnings;

/// The statements and warnings of one source.
#[derive(Default)]
pub(super) struct Parsed {
    pub statements: Vec<Statement>,
    pub warnings: Vec<String>,
    /// Where the source allows every host, which fence accepts only under `--audit`.
    pub needs_audit: Option<Origin>,
}

/// Collects the statements of one source, checking each.
pub(super) struct Reader<'a> {
    pub context: &'a Context,
    layer: Layer,
    file: Option<Arc<Path>>,
    /// The presets read so far. A repeated one is skipped.
    presets: Vec<&'static str>,
    parsed: Parsed,
}

impl<'a> Reader<'a> {
    pub fn new(context: &'a Context, layer: Layer, file: Option<&Path>) -> Self {
        Self {
            context,
            layer,
            file: file.map(Into::into),
            presets: Vec::new(),
            parsed: Parsed::default(),
        }
    }

    pub fn add(&mut self, line: usize, term: Term) {
        let origin = self.origin(line);
        self.parsed.statements.push(Statement { term, origin });
    }

    /// Adds `term` if `switch` is present and equals `expected`.
    pub fn add_if(&mut self, switch: Option<At<bool>>, expected: bool, term: Term) {
        if let Some(switch) = switch.filter(|switch| switch.value == expected) {
            self.add(switch.line, term);
        }
    }

    pub fn lock(&mut self, line: usize) -> Result<(), PolicyError> {
        if self.layer != Layer::Managed {
            return Err(policy_error!(
                "only the managed policy, /etc/fence/policy.yaml, can be `locked`; remove the key"
            )
            .at(line));
        }
        self.add(line, Term::Locked);
        Ok(())
    }

    pub fn needs_audit(&mut self, line: usize) {
        self.parsed.needs_audit = Some(self.origin(line));
    }

    pub fn warn(&mut self, line: usize, message: &str) {
        self.parsed
            .warnings
            .push(format!("{}: {message}", self.origin(line)));
    }

    pub fn rule(&mut self, line: usize, list: List, rule: Rule) -> Result<(), PolicyError> {
        rule.check_fits(list).map_err(|error| error.at(line))?;
        if list.denies() {
            self.add(line, Term::Deny(rule));
        } else {
            warnings::check_allowed(&rule.target).map_err(|error| error.at(line))?;
            self.add(line, Term::Allow(rule));
        }
        Ok(())
    }

    pub fn paths(
        &mut self,
        paths: Many<String>,
        base: &Path,
        term: fn(PolicyPath) -> Term,
    ) -> Result<(), PolicyError> {
        for At { line, value } in paths {
            // A rule on a directory covers all that is in it.
            let written = value
                .strip_suffix("/**")
                .filter(|directory| !directory.is_empty())
                .unwrap_or(&value);
            let place = PolicyPath::new(written.into(), base, self.context)
                .map_err(|error| error.at(line))?;
            let is_unset = place.path.is_none();
            let is_pattern = written.replace("${", "").contains(['*', '?', '[', '{'])
                && place
                    .path
                    .as_ref()
                    .is_some_and(|path| !self.context.files.exists(path))
                && !written.starts_with('@');
            let (term, shown) = (term(place), quoted(written));
            // A restriction that matched nothing would leave open what it was meant to close.
            match (term.restricts(), is_unset, is_pattern) {
                (true, true, _) => {
                    return Err(policy_error!(
                        "{shown} uses a variable that is not set; set it, or write the path in full"
                    )
                    .at(line));
                }
                (true, _, true) => {
                    return Err(policy_error!("{shown} is a pattern, and fence protects only whole paths; list each file or its directory").at(line));
                }
                (false, _, true) => self.warn(
                    line,
                    &format!(
                        "{shown} is a pattern and is skipped; list each file or its directory"
                    ),
                ),
                _ => self.add(line, term),
            }
        }
        Ok(())
    }

    /// Runs `read`, and attributes the statements that it adds to the preset `name` at `line`. Does
    /// nothing if that preset was already read.
    pub fn within_preset(
        &mut self,
        line: usize,
        name: &'static str,
        read: impl FnOnce(&mut Self) -> Result<(), PolicyError>,
    ) -> Result<(), PolicyError> {
        if self.presets.contains(&name) {
            return Ok(());
        }
        self.presets.push(name);
        let origin = Origin {
            preset: Some(name),
            ..self.origin(line)
        };
        let first = self.parsed.statements.len();
        read(self)?;
        for statement in &mut self.parsed.statements[first..] {
            statement.origin = origin.clone();
        }
        Ok(())
    }

    pub fn finish(self) -> Parsed {
        self.parsed
    }

    pub fn origin(&self, line: usize) -> Origin {
        Origin {
            layer: self.layer,
            position: self.file.clone().map(|file| (file, line)),
            preset: None,
        }
    }
}

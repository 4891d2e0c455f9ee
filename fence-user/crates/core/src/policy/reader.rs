//! Collects the statements of one source.

use std::path::Path;
use std::sync::Arc;

use super::context::Context;
use super::env::EnvPattern;
use super::error::{PolicyError, policy_error};
use super::ports::Ports;
use super::rule::{List, Rule};
use super::selector::{OriginTerm, Selector};
use super::statement::{Layer, Origin, Statement, Term};
use super::table::{At, Many};
use super::target::Target;
use super::warnings;

/// The statements and warnings of one source.
#[derive(Default)]
pub(super) struct Parsed {
    pub statements: Vec<Statement>,
    pub warnings: Vec<String>,
    /// Warnings that apply only if no layer allows a host.
    pub warnings_without_hosts: Vec<String>,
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

    /// Adds `term` if the file has `switch`, and it is true.
    pub fn add_if_on(&mut self, switch: Option<At<bool>>, term: Term) {
        if let Some(At { line, value: true }) = switch {
            self.add(line, term);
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

    /// Allows every name that no rule denies. Only another tool's file can ask for this.
    pub fn allow_every_name(&mut self, line: usize, ports: Option<Ports>) {
        self.add(line, Term::Allow(Rule::new(Target::Everything, ports)));
    }

    pub fn warn(&mut self, line: usize, message: &str) {
        self.parsed
            .warnings
            .push(format!("{}: {message}", self.origin(line)));
    }

    pub fn warn_if_nothing_is_allowed(&mut self, line: usize, message: &str) {
        let warning = format!("{}: {message}", self.origin(line));
        self.parsed.warnings_without_hosts.push(warning);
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

    pub fn variables(
        &mut self,
        patterns: Many<String>,
        term: fn(EnvPattern) -> Term,
    ) -> Result<(), PolicyError> {
        for At { line, value } in patterns {
            let pattern = EnvPattern::parse(&value).map_err(|error| error.at(line))?;
            self.add(line, term(pattern));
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

    /// Runs `read`, and keeps the allow and deny rules that it adds, for `selector` alone.
    pub fn within_origin(
        &mut self,
        selector: &Selector,
        read: impl FnOnce(&mut Self) -> Result<(), PolicyError>,
    ) -> Result<(), PolicyError> {
        let shared_presets = std::mem::take(&mut self.presets);
        let first = self.parsed.statements.len();
        read(self)?;
        self.presets = shared_presets;
        for Statement { term, origin } in self.parsed.statements.split_off(first) {
            let term = match term {
                Term::Allow(rule) => OriginTerm::Allow(rule),
                Term::Deny(rule) => OriginTerm::Deny(rule),
                // The rest of an agent's preset is for a jail.
                _ => continue,
            };
            let term = Term::ForOrigin(selector.clone(), term);
            self.parsed.statements.push(Statement { term, origin });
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

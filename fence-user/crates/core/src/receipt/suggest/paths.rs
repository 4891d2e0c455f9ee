//! The `files.write` and `allow_sockets` rules that a run's refused paths call for.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Component, Path};

use crate::policy::{Context, comment, parse_alone, user_policy_path, warning};
use crate::printable::printable;
use crate::receipt::model::Receipt;
use crate::receipt::paths::{PathKind, RefusedPath};

/// Its text is YAML: the rules, then a comment on each path that gets none.
#[derive(Default)]
pub(super) struct PathSuggestion {
    /// Each rule as YAML, with the first command that needed it.
    write: BTreeMap<String, String>,
    sockets: BTreeMap<String, String>,
    left_out: BTreeSet<String>,
}

impl PathSuggestion {
    /// `is_protected` says whether a `write` rule for a path would open a protected one.
    pub fn add(&mut self, receipt: &Receipt, context: &Context, is_protected: fn(&Path) -> bool) {
        for row in &receipt.refused_paths {
            let (list, rule) = match (&row.restriction, &row.kind) {
                (Some(restriction), _) => (&mut self.write, Err(restriction.words().into())),
                (_, PathKind::Write) => (&mut self.write, write_rule(row, context, is_protected)),
                (_, PathKind::Socket) => (&mut self.sockets, socket_rule(&row.path, context)),
                (_, PathKind::Other(_)) => continue,
            };
            let command = comment(&row.command.to_string());
            match rule {
                Ok(rule) => {
                    list.entry(rule).or_insert(command);
                }
                Err(why) => {
                    let path = comment(&row.path);
                    self.left_out
                        .insert(format!("{path}: {} ({command})", comment(&why)));
                }
            }
        }
    }

    pub fn has_rules(&self) -> bool {
        !(self.write.is_empty() && self.sockets.is_empty())
    }
}

/// The rule, or why there is none.
fn write_rule(
    row: &RefusedPath,
    context: &Context,
    is_protected: fn(&Path) -> bool,
) -> Result<String, String> {
    let path = Path::new(&row.path);
    // The path that the rule would name.
    let opened = match path.parent() {
        Some(directory) if row.needs_directory => directory,
        _ => path,
    };
    let config = user_policy_path(context).and_then(|file| Some(file.parent()?.to_owned()));
    let own = [config, context.state_dir(), Some("/etc/fence".into())];
    let home = context.home.as_ref();
    let holds_home = home.is_some_and(|home| home.starts_with(opened));
    let mut searched = std::env::split_paths(context.variable("PATH").unwrap_or_default())
        .filter(|directory| !holds_home && directory.is_absolute());
    if own
        .iter()
        .flatten()
        .any(|directory| path.starts_with(directory))
    {
        Err("one of fence's own files".into())
    } else if is_protected(path) {
        Err("protected".into())
    } else if searched
        .any(|directory| directory.starts_with(opened) || opened.parent() == Some(&directory))
    {
        Err("a program on PATH could be replaced".into())
    } else if holds_home
        || opened.components().count() < 3 && opened != path
        || is_protected(opened)
    {
        Err(format!(
            "a rule would make all of {} writable",
            opened.display()
        ))
    } else {
        path_rule(opened, context)
    }
}

fn socket_rule(name: &str, context: &Context) -> Result<String, String> {
    if name.starts_with("@fence/") {
        return Err("one of fence's own sockets".into());
    }
    let rule = if name.starts_with('@') {
        quoted(name)?
    } else {
        path_rule(name.as_ref(), context)?
    };
    let policy = parse_alone(format!("allow_sockets: [{rule}]").as_bytes(), context);
    let policy = policy.map_err(|_| NO_EXACT_RULE)?;
    let mut statements = policy.statements().iter();
    if statements.any(|it| warning(&it.term, context).is_some()) {
        return Err("dangerous, since its service would act for the job, unfenced".into());
    }
    Ok(rule)
}

const NO_EXACT_RULE: &str = "a rule cannot name it exactly";

fn path_rule(path: &Path, context: &Context) -> Result<String, String> {
    if !path.is_absolute() || path.components().any(|part| part == Component::ParentDir) {
        return Err(NO_EXACT_RULE.into());
    }
    let home = context.home.as_ref().filter(|home| home.parent().is_some());
    match home.and_then(|home| path.strip_prefix(home).ok()) {
        Some(rest) => quoted(&format!("~/{}", rest.display())),
        None => quoted(&path.to_string_lossy()),
    }
}

/// The job chose this text. It must not be read as a variable, a pattern or more YAML, and must not
/// have been cut or had bytes replaced.
fn quoted(text: &str) -> Result<String, String> {
    let is_special = |c: char| "$*?[]{}\\\"…".contains(c) || ('\u{fffd}'..='\u{ffff}').contains(&c);
    if text.contains(is_special) || text.trim() != text || printable(text) != text {
        return Err(NO_EXACT_RULE.into());
    }
    Ok(format!("\"{text}\""))
}

impl fmt::Display for PathSuggestion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (heading, indent, rules) in [
            ("allow_sockets:", "  ", &self.sockets),
            ("files:\n  write:", "    ", &self.write),
        ] {
            if !rules.is_empty() {
                writeln!(f, "{heading}")?;
            }
            for (rule, command) in rules {
                writeln!(f, "{indent}- {rule} # {command}")?;
            }
        }
        if !self.left_out.is_empty() {
            writeln!(
                f,
                "\n# Refused paths that should stay closed, or need a closer look:"
            )?;
        }
        for line in &self.left_out {
            writeln!(f, "#   {line}")?;
        }
        Ok(())
    }
}

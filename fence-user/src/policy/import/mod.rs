//! Other tools' policy files.
//!
//! Each keeps its own meaning. A restriction that fence cannot enforce is an error, as is an unknown
//! key, which may be one. Settings that mean nothing here are named in one warning.

mod cursor;
mod harden_runner;
mod sandbox_runtime;

use std::path::Path;

use super::document::{self, Node, Value};
use super::error::{PolicyError, policy_error, printable};
use super::native;
use super::request::Format;
use super::rule::{List, Rule, Target};
use super::source::Reader;
use super::table::Table;

/// One file being read.
struct Import<'a, 'b> {
    reader: &'a mut Reader<'b>,
    project: &'a Path,
    /// The settings that have no meaning here, each with its line.
    inert: Vec<(usize, String)>,
}

/// Says what `text` says, in the given format or else the one that its keys point to.
pub(super) fn read(
    text: &str,
    format: Option<Format>,
    file: &Path,
    project: &Path,
    reader: &mut Reader,
) -> Result<(), PolicyError> {
    let mut import = Import {
        reader,
        project,
        inert: Vec::new(),
    };
    if format == Some(Format::HardenRunner) {
        return import.harden_runner(text);
    }
    let root = document::parse(text)?;
    match format.unwrap_or_else(|| recognise(&root)) {
        Format::SandboxRuntime => import.sandbox_runtime(&root),
        Format::ClaudeCode => import.claude_code(&root, file),
        Format::Cursor => import.cursor(&root),
        Format::Cursorsandbox => import.cursorsandbox(&root),
        Format::Fence | Format::HardenRunner => native::read(&root, project, import.reader),
    }?;
    import.inert.sort();
    if let Some((line, _)) = import.inert.first() {
        let keys: Vec<_> = import.inert.iter().map(|(_, key)| printable(key)).collect();
        import.reader.warn(
            *line,
            &format!("without effect under fence: {}", keys.join(", ")),
        );
    }
    Ok(())
}

fn recognise(root: &Node) -> Format {
    let has = |node: &Node, keys: &[&str]| keys.iter().any(|key| node.get(key).is_some());
    match root.get("sandbox") {
        _ if has(root, &["allow", "deny", "presets", "files"]) => Format::Fence,
        Some(sandbox)
            if has(sandbox, cursor::SANDBOX_KEYS)
                || has(root, &["networkPolicy", "networkPolicyStrict"]) =>
        {
            Format::Cursorsandbox
        }
        Some(_) => Format::ClaudeCode,
        None if has(root, &["network", "filesystem"]) => Format::SandboxRuntime,
        None if has(root, cursor::SANDBOX_KEYS)
            || has(root, &["networkPolicy", "networkPolicyStrict"]) =>
        {
            Format::Cursor
        }
        None if has(root, &["permissions"]) => Format::ClaudeCode,
        None => Format::Fence,
    }
}

impl Import<'_, '_> {
    /// Adds a rule from a list that takes names and addresses alike.
    fn host(&mut self, line: usize, list: List, mut rule: Rule) -> Result<(), PolicyError> {
        if list == List::Allow && rule.target.is_localhost() && rule.ports.is_none() {
            self.reader.warn(
                line,
                "`localhost` with no port opens every TCP service of this host; give the port",
            );
            rule.ports = Some(rule.opens());
        }
        let list = match (list, &rule.target) {
            (List::Allow, Target::Network(_)) => List::AllowAddresses,
            _ => list,
        };
        self.reader.rule(line, list, rule)
    }

    fn ignore(&mut self, table: &mut Table, keys: &[&'static str]) {
        for key in keys {
            self.inert.extend(
                table
                    .take_node(key)
                    .map(|node| (node.line, key.to_string())),
            );
        }
    }
}

/// Fails if one of `keys` asks for something. An empty section or `false` asks for nothing.
fn refuse(table: &mut Table, keys: &[&'static str], why: &str) -> Result<(), PolicyError> {
    for key in keys {
        let Some(node) = table.take_node(key) else {
            continue;
        };
        // `"tlsTerminate": {}` turns the feature on, with its defaults.
        let is_switch = *key == "tlsTerminate" && matches!(node.value, Value::Map(_));
        if is_switch || !(node.is_empty() || matches!(node.read(), Ok(false))) {
            return Err(policy_error!(
                "fence cannot enforce `{key}`: {why}; remove the key to run without it"
            )
            .at(node.line));
        }
    }
    Ok(())
}

/// Reads a rule of a list that has no ports, where IPv6 needs no brackets.
fn parse_portless(text: &str, list: List) -> Result<Rule, PolicyError> {
    let list = list.denies().then_some(list);
    if text.matches(':').count() > 1 && !text.starts_with('[') && !text.contains("://") {
        Rule::parse(&format!("[{text}]"), list)
    } else {
        Rule::parse(text, list)
    }
}

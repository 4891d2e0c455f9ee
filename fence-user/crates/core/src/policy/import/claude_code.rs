//! Claude Code's settings: its permission rules, and sandbox-runtime's settings under `sandbox`.

use std::path::Path;

use super::importer::Import;
use crate::policy::document::Node;
use crate::policy::error::{PolicyError, policy_error, quoted};
use crate::policy::files::FileMode;
use crate::policy::merged::is_loopback;
use crate::policy::path_list::PathEntry;
use crate::policy::path_pattern::split_at_wildcard;
use crate::policy::policy_path::{PathSyntax, PolicyPath};
use crate::policy::rule::{List, Rule};
use crate::policy::statement::Term;
use crate::policy::table::{At, Many, Table};
use crate::policy::target::Target;

/// Settings that control when Claude Code uses its sandbox. Under fence, every command is fenced.
const IGNORED: &[&str] = &[
    "allowUnsandboxedCommands",
    "autoAllowBashIfSandboxed",
    "enabled",
    "enabledPlatforms",
    "excludedCommands",
    "failIfUnavailable",
];

impl Import<'_, '_> {
    pub(super) fn claude_code(&mut self, root: &Node, file: &Path) -> Result<(), PolicyError> {
        self.allows_star = true;
        let mut settings: Table = root.read()?;
        settings.take_node("$schema");
        let sandbox: Option<Table> = settings.take("sandbox")?;
        // Unknown keys are passed over here, so a fence policy would lose its restrictions.
        let mut restrictions = ["deny", "deny_addresses", "files"].into_iter();
        if sandbox.is_none()
            && let Some((key, node)) = restrictions.find_map(|key| Some((key, root.get(key)?)))
        {
            return Err(policy_error!("`{key}` is a key of fence's, not of Claude Code's settings; drop --policy-format, or move the rules under `permissions`").at(node.line));
        }

        // Relative paths start in ~/.claude for the user's settings, and at the project otherwise.
        let user_directory = self
            .reader
            .context
            .home
            .as_ref()
            .map(|home| home.join(".claude"));
        let base = file
            .parent()
            .filter(|dir| Some(*dir) == user_directory.as_deref())
            .unwrap_or(self.project);
        if let Some(mut permissions) = settings.take::<Table>("permissions")? {
            self.denied(permissions.list("deny")?, base)?;
            self.allowed(permissions.list("allow")?)?;
            if sandbox.is_some() {
                self.additional_directories(permissions.list("additionalDirectories")?)?;
            }
            self.ignore_rest(permissions, "permissions.");
        }
        self.ignore_rest(settings, "");

        let Some(mut sandbox) = sandbox else {
            return Ok(());
        };
        let mode = Term::FileMode(FileMode::Workspace);
        match sandbox.take_node("filesystem") {
            Some(section) => self.filesystem(&section, base, &[mode], None)?,
            None => self.reader.add(root.line, mode),
        }
        self.ignore(&mut sandbox, IGNORED);
        self.sandbox_settings(sandbox, base)
    }

    /// Rules for Claude Code's own tools. A denied domain or path binds its sandbox too.
    fn denied(&mut self, rules: Many<String>, base: &Path) -> Result<(), PolicyError> {
        let cwd = &self.reader.context.cwd;
        let mut hidden = Vec::new();
        let mut read_only = Vec::new();
        let mut first_ignored = None;
        for At { line, value } in rules {
            match split_rule(value.trim()) {
                Some(("WebFetch", what)) if let Some(host) = what.strip_prefix("domain:") => {
                    let rule =
                        Rule::parse(host, Some(List::Deny)).map_err(|error| error.at(line))?;
                    self.host(line, List::Deny, rule)?;
                }
                Some(("Read", path)) => hidden.extend(denied_paths(line, path, base, cwd)),
                Some(("Edit", path)) => read_only.extend(denied_paths(line, path, base, cwd)),
                None if ["Read", "Edit"].contains(&value.trim_end_matches(['(', '*', ')'])) => {
                    let text = format!(
                        "{} turns off a tool of Claude Code's, and closes no path; to close the project, give it the path `**`",
                        quoted(&value)
                    );
                    self.reader.warn(line, &text);
                }
                None if value.starts_with("Read(") || value.starts_with("Edit(") => {
                    return Err(policy_error!(
                        "{} must have a path and end in `)`",
                        quoted(&value)
                    )
                    .at(line));
                }
                _ => first_ignored = first_ignored.or(Some(line)),
            }
        }
        let rest = "permissions.deny (except Read, Edit and WebFetch rules on paths and domains)";
        if let Some(line) = first_ignored {
            self.ignored.push((line, rest.into()));
        }
        self.reader.path_entries(hidden, Term::Hide)?;
        self.reader.path_entries(read_only, Term::ReadOnly)
    }

    /// Claude Code adds the domains that WebFetch may reach to its sandbox's list.
    fn allowed(&mut self, rules: Many<String>) -> Result<(), PolicyError> {
        let mut taken = Vec::new();
        let mut first_ignored = None;
        for At { line, value } in rules {
            let fetched = split_rule(&value).filter(|(tool, _)| *tool == "WebFetch");
            let Some(host) = fetched.and_then(|(_, what)| what.strip_prefix("domain:")) else {
                first_ignored = first_ignored.or(Some(line));
                continue;
            };
            let skipped = match Rule::parse(host, None) {
                Ok(rule) if rule.target == Target::Everything => {
                    self.reader.allow_every_name(line, rule.ports);
                    continue;
                }
                Ok(rule) if opens_every_local_port(&rule) => {
                    "it would open every service of this host; pass --allow localhost:PORT".into()
                }
                rule => match rule.and_then(|rule| self.host(line, List::Allow, rule)) {
                    Ok(()) => {
                        taken.push((line, quoted(host)));
                        continue;
                    }
                    Err(error) => error.to_string(),
                },
            };
            let rule = quoted(&value);
            self.reader
                .warn(line, &format!("{rule} is skipped: {skipped}"));
        }
        if let Some((line, first)) = taken.first() {
            let more = match taken.len() - 1 {
                0 => String::new(),
                count => format!(" and {count} more"),
            };
            self.reader.warn(*line, &format!("the WebFetch rules in `permissions.allow` let every program of the job reach {first}{more}, as in Claude Code's sandbox"));
        }
        let rest = "permissions.allow (except its domains)";
        if let Some(line) = first_ignored {
            self.ignored.push((line, rest.into()));
        }
        Ok(())
    }

    /// Claude Code skips those that are missing, such as another developer's.
    fn additional_directories(&mut self, mut paths: Many<String>) -> Result<(), PolicyError> {
        let context = self.reader.context;
        paths.0.retain(|path| {
            let place = PolicyPath::new(path.value.clone(), self.project, context);
            place
                .ok()
                .and_then(|place| place.path)
                .is_some_and(|path| context.files.is_directory(&path))
        });
        self.paths(paths, self.project, Term::Write)
    }
}

/// Splits `Tool(specifier)`. `Tool(*)` is the whole tool, like a bare `Tool`.
fn split_rule(rule: &str) -> Option<(&str, &str)> {
    let (tool, specifier) = rule.strip_suffix(')')?.split_once('(')?;
    Some((tool, specifier.trim())).filter(|(_, specifier)| !["", "*"].contains(specifier))
}

fn opens_every_local_port(rule: &Rule) -> bool {
    let is_loopback = matches!(rule.target, Target::Network(net) if is_loopback(net));
    rule.ports.is_none() && (is_loopback || rule.target.is_localhost())
}

/// `//` starts at the root, `/` at `base`, and the rest in `cwd`. There, a single name matches at
/// any depth, with or without a final `/` or `/**`, and a `!` rule makes an exception.
fn denied_paths<'a>(line: usize, path: &str, base: &'a Path, cwd: &'a Path) -> Vec<PathEntry<'a>> {
    let entry = |written: &str, base| PathEntry {
        line,
        written: written.into(),
        base,
        syntax: PathSyntax::Anchored,
        has_negation: !path.starts_with(['/', '~']),
    };
    let name = path.strip_suffix("/**").unwrap_or(path);
    let name = name.strip_suffix('/').unwrap_or(name);
    match path.strip_prefix('/') {
        Some("" | "**") => vec![entry(".", base)],
        Some(rest) => vec![entry(rest, base)],
        None if name == "**" => vec![entry(".", cwd)],
        None if name.contains('/')
            || name.starts_with(['!', '$'])
            || [".", "..", "~"].contains(&name) =>
        {
            vec![entry(path, cwd)]
        }
        None if split_at_wildcard(name).is_some() => vec![entry(&format!("**/{path}"), cwd)],
        // The plain path is listed too, so that it is watched if it does not exist yet.
        None => vec![entry(path, cwd), entry(&format!("**/{path}"), cwd)],
    }
}

//! Cursor's `sandbox.json`, and the `policy.json` of its cursorsandbox program.

use std::path::Path;

use super::importer::{Fallback, Import, parse_portless, refuse};
use crate::policy::document::{Node, Value};
use crate::policy::error::{PolicyError, choices, policy_error, quoted};
use crate::policy::files::FileMode;
use crate::policy::native::Version;
use crate::policy::policy_path::PolicyPath;
use crate::policy::rule::{List, Rule};
use crate::policy::statement::Term;
use crate::policy::table::{At, Many, Table};
use crate::policy::target::Target;

/// Keys that mark a table as one of these two tools'.
pub(super) const SANDBOX_KEYS: &[&str] = &[
    "type",
    "cwd",
    "additionalReadwritePaths",
    "additionalReadonlyPaths",
    "disableTmpWrite",
    "networkAccess",
    "blockGitWrites",
    "ignoreMapping",
    "readBoundary",
    "enableSharedBuildCache",
];

const TYPES: &[&str] = &["workspace_readwrite", "workspace_readonly", "insecure_none"];

impl Import<'_, '_> {
    pub(super) fn cursor(&mut self, root: &Node) -> Result<(), PolicyError> {
        let mut settings: Table = root.read()?;
        settings.take_node("$schema");
        self.workspace(&mut settings, root.line, self.project)?;
        if let Some(policy) = settings.take("networkPolicy")? {
            self.network_policy(policy)?;
        }
        self.reader
            .add_if_on(settings.take("networkPolicyStrict")?, Term::Proxy);
        self.finish(settings)
    }

    pub(super) fn cursorsandbox(&mut self, root: &Node) -> Result<(), PolicyError> {
        let mut settings: Table = root.read()?;
        settings.take::<Version>("version")?;
        let At { line, value: mut sandbox } = settings
            .take::<At<Table>>("sandbox")?
            .ok_or_else(|| policy_error!("there is no `sandbox` section; for Cursor's sandbox.json, pass --policy-format cursor"))?;
        let mut project = self.project.to_owned();
        if let Some(At { line, value }) = sandbox.take("cwd")? {
            let context = self.reader.context;
            let place =
                PolicyPath::new(value, &context.cwd, context).map_err(|error| error.at(line))?;
            project = place
                .path
                .clone()
                .filter(|path| context.files.is_directory(path))
                .ok_or_else(|| {
                    policy_error!(
                        "`cwd` is {}, which is no directory; create it or correct it",
                        quoted(&place.written)
                    )
                    .at(line)
                })?;
            self.reader.add(line, Term::StartIn(place));
        }
        self.workspace(&mut sandbox, line, &project)?;
        refuse(
            &mut sandbox,
            &["ignoreMapping"],
            "its meaning is unpublished (list such paths under `files.hide`)",
        )?;

        let policy = settings.take("networkPolicy")?;
        match (sandbox.take::<At<bool>>("networkAccess")?, policy) {
            (Some(At { line, value: false }), _) => self
                .reader
                .add(line, Term::Deny(Rule::new(Target::Everything, None))),
            (access, policy) => {
                let lets_anything_out = match policy {
                    Some(policy) => self.network_policy(policy)?,
                    None => false,
                };
                if !lets_anything_out && let Some(access) = access {
                    self.reader.warn_if_nothing_is_allowed(
                        access.line,
                        "`networkAccess` is true, but no rule lists a host; name them with --allow, or learn them with --audit",
                    );
                }
            }
        }
        self.reader
            .add_if_on(settings.take("networkPolicyStrict")?, Term::Proxy);
        self.finish(sandbox)?;
        self.finish(settings)
    }

    /// The file rules, which the two formats share.
    fn workspace(
        &mut self,
        table: &mut Table,
        line: usize,
        project: &Path,
    ) -> Result<(), PolicyError> {
        let kind = table.take("type")?.unwrap_or(At {
            line,
            value: TYPES[0].to_owned(),
        });
        match kind.value.as_str() {
            "workspace_readwrite" => {
                self.reader
                    .add(kind.line, Term::FileMode(FileMode::Workspace));
                self.paths(
                    table.list("additionalReadwritePaths")?,
                    project,
                    Term::Write,
                )?;
            }
            "workspace_readonly" => self
                .reader
                .add(kind.line, Term::FileMode(FileMode::ReadOnly)),
            "insecure_none" => self.reader.warn(
                kind.line,
                "`insecure_none` leaves writes open, but fence still holds the network to its list",
            ),
            other => {
                return Err(policy_error!(
                    "unknown type {}; {}",
                    quoted(other),
                    choices(other, TYPES)
                )
                .at(kind.line));
            }
        }
        if let Some(paths) = table
            .take_node("additionalReadwritePaths")
            .filter(|paths| !paths.is_empty())
        {
            self.ignored.push((
                paths.line,
                format!("additionalReadwritePaths (under {})", kind.value),
            ));
        }
        if let Some(paths) = table.take_node("additionalReadonlyPaths") {
            self.read_only(&paths, project)?;
        }
        self.reader
            .add_if_on(table.take("disableTmpWrite")?, Term::NoTmpWrite);
        if let Some(At { line, value: false }) = table.take("blockGitWrites")? {
            self.reader.add(line, Term::GitWrites);
        }
        if let Some(boundary) = table
            .take::<At<String>>("readBoundary")?
            .filter(|boundary| boundary.value != "system")
        {
            return Err(policy_error!("fence cannot enforce `readBoundary`: it hides listed paths, not all the rest; remove the key, and use `files.hide`").at(boundary.line));
        }
        self.ignore(
            table,
            &[
                "additionalReadPaths",
                "captureDenies",
                "debugOutputDir",
                "enableSharedBuildCache",
                "privateTmp",
            ],
        );
        Ok(())
    }

    /// A list of paths, or a map from a directory to the paths in it; none stands for all of it.
    fn read_only(&mut self, node: &Node, project: &Path) -> Result<(), PolicyError> {
        let mut paths = Vec::new();
        if matches!(node.value, Value::Map(_)) {
            for (directory, inside) in node.read::<Table>()?.into_entries() {
                let inside: Many<String> = inside.read()?;
                let join = |At { line, value }| At {
                    line,
                    value: Path::new(&directory.value)
                        .join::<String>(value)
                        .display()
                        .to_string(),
                };
                if inside.0.is_empty() {
                    paths.push(directory);
                } else {
                    paths.extend(inside.into_iter().map(join));
                }
            }
        } else {
            paths = node.read::<Many<String>>()?.0;
        }
        // Cursor means "also readable", so a path above the workspace leaves the workspace writable.
        paths.retain(|path| {
            let place = PolicyPath::new(path.value.clone(), project, self.reader.context).ok();
            !place
                .and_then(|place| place.path)
                .is_some_and(|path| project.ancestors().skip(1).any(|above| above == path))
        });
        self.paths(Many(paths), project, Term::ReadOnly)
    }

    /// Returns whether the policy lets anything out.
    fn network_policy(&mut self, mut policy: Table) -> Result<bool, PolicyError> {
        policy.take::<Version>("version")?;
        self.allows_star = true;
        let mut is_listed = false;
        if let Some(At {
            line,
            value: Fallback::Allow,
        }) = policy.take("default")?
        {
            self.reader.allow_every_name(line, None);
            is_listed = true;
        }
        for (key, list) in [("allow", List::Allow), ("deny", List::Deny)] {
            for At { line, value } in policy.list::<String>(key)? {
                let rule = parse_portless(&value, list).map_err(|error| error.at(line))?;
                let apex = match &rule.target {
                    Target::Below(name) => {
                        Some(Rule::new(Target::Name(name.clone()), rule.ports.clone()))
                    }
                    _ => None,
                };
                for rule in [rule].into_iter().chain(apex) {
                    self.host(line, list, rule)?;
                }
                is_listed |= list == List::Allow;
            }
        }
        self.finish(policy)?;
        Ok(is_listed)
    }
}

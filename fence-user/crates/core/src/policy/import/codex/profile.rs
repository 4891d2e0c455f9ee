//! Codex's permission profiles, and their rules on files.

use std::path::{Path, PathBuf};

use super::network::Network;
use crate::policy::document::{Node, Value};
use crate::policy::error::{PolicyError, policy_error, quoted};
use crate::policy::files::FileMode;
use crate::policy::import::importer::Import;
use crate::policy::policy_path::{PathSyntax, PolicyPath};
use crate::policy::statement::Term;
use crate::policy::table::{At, FromNode, Many, Table};

pub(super) const SLASH_TMP: &str = ":slash_tmp";
pub(super) const TMPDIR: &str = ":tmpdir";
const ROOT: &str = ":root";
const WORKSPACE_ROOTS: &str = ":workspace_roots";

/// What Codex keeps read-only in a writable workspace.
const PROTECTED: [&str; 3] = [".git", ".agents", ".codex"];
const MAX_ANCESTORS: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Read,
    Write,
    Deny,
}

#[derive(Default)]
pub(super) struct Profile {
    line: usize,
    entries: Vec<Entry>,
    /// Directories that count as workspace roots, besides the project.
    roots: Vec<String>,
    pub network: Network,
}

/// The access to `key`, a path or a name such as `:tmpdir`, or to the path `inside` it.
struct Entry {
    line: usize,
    key: String,
    inside: Option<String>,
    access: Access,
}

/// An entry with its special name resolved.
struct Resolved {
    written: At<String>,
    path: PathBuf,
    access: Access,
}

impl Profile {
    pub fn read_only(line: usize) -> Self {
        let mut profile = Self {
            line,
            ..Self::default()
        };
        profile.set(line, ROOT, None, Access::Read);
        profile
    }

    pub fn workspace(line: usize) -> Self {
        let mut profile = Self::read_only(line);
        for key in [WORKSPACE_ROOTS, SLASH_TMP, TMPDIR] {
            profile.set(line, key, None, Access::Write);
        }
        for name in PROTECTED {
            profile.set(line, WORKSPACE_ROOTS, Some(name), Access::Read);
        }
        profile
    }

    /// The profile `name`, merged over those that it extends. `None` stands for no sandbox.
    pub fn named(
        name: &At<String>,
        defined: Option<Node>,
        import: &mut Import,
    ) -> Result<Option<Self>, PolicyError> {
        let line = name.line;
        let mut next = Some(name.value.clone());
        let mut tables = Vec::new();
        let mut profile = loop {
            let name = match next.as_deref() {
                None => {
                    break Self {
                        line,
                        ..Self::default()
                    };
                }
                Some(":read-only") => break Self::read_only(line),
                Some(":workspace") => break Self::workspace(line),
                Some(":danger-full-access") if tables.is_empty() => return Ok(None),
                Some(name) => name,
            };
            let Some(table) = defined.as_ref().and_then(|defined| defined.get(name)) else {
                return Err(policy_error!(
                    "the permission profile {} is not in this file; add it under `permissions`",
                    quoted(name)
                )
                .at(line));
            };
            if tables.len() == MAX_ANCESTORS {
                return Err(policy_error!(
                    "the permission profile {} extends itself; remove an `extends`",
                    quoted(name)
                )
                .at(table.line));
            }
            let mut table: Table = table.read()?;
            next = table.take("extends")?;
            tables.push(table);
        };
        for table in tables.into_iter().rev() {
            profile.merge(table, import)?;
        }
        Ok(Some(profile))
    }

    pub fn set(&mut self, line: usize, key: &str, inside: Option<&str>, access: Access) {
        let key = if key == ":project_roots" {
            WORKSPACE_ROOTS
        } else {
            key
        };
        let inside = inside.filter(|inside| *inside != ".").map(String::from);
        self.entries
            .retain(|old| old.key != key || old.inside != inside);
        self.entries.push(Entry {
            line,
            key: key.into(),
            inside,
            access,
        });
    }

    fn merge(&mut self, mut table: Table, import: &mut Import) -> Result<(), PolicyError> {
        table.take_node("description");
        for (root, is_enabled) in table.entries::<bool>("workspace_roots")? {
            self.roots.retain(|old| *old != root.value);
            if is_enabled {
                self.roots.push(root.value);
            }
        }
        if let Some(mut files) = table.take::<Table>("filesystem")? {
            import.ignore(&mut files, &["glob_scan_max_depth"]);
            for (key, value) in files.into_entries() {
                if !matches!(value.value, Value::Map(_)) {
                    self.set(key.line, &key.value, None, value.read()?);
                    continue;
                }
                for (inside, access) in value.read::<Table>()?.into_entries() {
                    self.set(inside.line, &key.value, Some(&inside.value), access.read()?);
                }
            }
        }
        if let Some(network) = table.take("network")? {
            self.network.merge(network, import)?;
        }
        import.finish(table)
    }

    fn access(&self, key: &str) -> Option<Access> {
        let is_whole = |entry: &&Entry| entry.key == key && entry.inside.is_none();
        self.entries.iter().find(is_whole).map(|entry| entry.access)
    }
}

impl Import<'_, '_> {
    /// In Codex the most specific entry decides, so a rule is needed wherever an entry differs from
    /// the one above it.
    pub(super) fn codex_files(&mut self, profile: &Profile) -> Result<(), PolicyError> {
        let entries = self.resolve(profile)?;
        let access_to = |path: &Path| {
            entries
                .iter()
                .find(|it| it.path == path)
                .map(|it| it.access)
        };
        if access_to(Path::new("/")).is_none_or(|access| access == Access::Deny) {
            return Err(policy_error!(
                "fence cannot enforce a profile that reads only listed paths: it hides listed paths, not all the rest; set \":root\" = \"read\", and deny what must stay hidden"
            )
            .at(profile.line));
        }
        let mode = match access_to(self.project) {
            Some(Access::Write) => FileMode::Workspace,
            _ => FileMode::ReadOnly,
        };
        self.reader.add(profile.line, Term::FileMode(mode));
        let writes_tmp =
            [SLASH_TMP, TMPDIR].map(|key| profile.access(key)) == [Some(Access::Write); 2];
        if !writes_tmp {
            self.reader.add(profile.line, Term::NoTmpWrite);
        }
        for Resolved {
            written,
            path,
            access,
        } in &entries
        {
            let above = entries
                .iter()
                .filter(|other| other.path != *path && path.starts_with(&other.path))
                .max_by_key(|other| other.path.as_os_str().len());
            let is_implied = path == self.project
                || writes_tmp && ["/tmp", "$TMPDIR"].contains(&written.value.as_str());
            let mut add = |term| self.paths(Many(vec![written.clone()]), self.project, term);
            if *access != Access::Deny && above.is_some_and(|above| above.access == Access::Deny) {
                add(Term::Unhide)?;
            }
            // fence's `read_only` beats a `write` below it, so it is used only where it is needed.
            let is_in_writable = entries
                .iter()
                .any(|other| other.access == Access::Write && path.starts_with(&other.path));
            match access {
                Access::Deny => add(Term::Hide)?,
                Access::Write if !is_implied => add(Term::Write)?,
                Access::Read if is_in_writable && !is_implied => add(Term::ReadOnly)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// One entry for each path. Where several name the same one, `deny` wins, and then `write`.
    fn resolve(&self, profile: &Profile) -> Result<Vec<Resolved>, PolicyError> {
        let mut resolved: Vec<Resolved> = Vec::new();
        for &Entry {
            line,
            ref key,
            ref inside,
            access,
        } in &profile.entries
        {
            let starts = match key.as_str() {
                ROOT => vec!["/"],
                SLASH_TMP => vec!["/tmp"],
                TMPDIR => vec!["$TMPDIR"],
                WORKSPACE_ROOTS => ["."]
                    .into_iter()
                    .chain(profile.roots.iter().map(String::as_str))
                    .collect(),
                // The system's programs and libraries, which every job can read.
                ":minimal" if access == Access::Read => continue,
                special if special.starts_with(':') => {
                    return Err(policy_error!(
                        "fence cannot enforce this rule on {}; name the paths",
                        quoted(special)
                    )
                    .at(line));
                }
                path => vec![path],
            };
            for start in starts {
                let value = match inside {
                    Some(inside) if start == "." => inside.clone(),
                    Some(inside) => Path::new(start).join(inside).display().to_string(),
                    None => start.into(),
                };
                let place = PolicyPath::parse(
                    &value,
                    self.project,
                    PathSyntax::Anchored,
                    self.reader.context,
                );
                let path = match place.map_err(|error| error.at(line))?.path {
                    Some(path) => path,
                    None if key == TMPDIR => continue,
                    None => self.project.join(&value),
                };
                match resolved.iter_mut().find(|old| old.path == path) {
                    Some(old) if old.access == Access::Read || access == Access::Deny => {
                        old.access = access
                    }
                    Some(_) => {}
                    None => resolved.push(Resolved {
                        written: At { line, value },
                        path,
                        access,
                    }),
                }
            }
        }
        Ok(resolved)
    }
}

impl FromNode for Access {
    fn from_node(node: &Node) -> Result<Self, PolicyError> {
        match node.read::<String>()?.as_str() {
            "read" => Ok(Self::Read),
            "write" => Ok(Self::Write),
            "deny" | "none" => Ok(Self::Deny),
            other => Err(policy_error!(
                "unknown access {}; use one of read, write, deny",
                quoted(other)
            )),
        }
    }
}

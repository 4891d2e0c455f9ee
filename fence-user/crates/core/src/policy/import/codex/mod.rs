//! Codex's `config.toml`: the sandbox that it gives to commands, and their environment.

mod environment;
mod network;
mod profile;

use std::path::Path;

use profile::{Access, Profile, SLASH_TMP, TMPDIR};

use super::detect::FENCE_KEYS;
use super::importer::Import;
use crate::policy::document::Node;
use crate::policy::error::{PolicyError, choices, policy_error, quoted};
use crate::policy::table::{At, Table};

const MODES: &[&str] = &["read-only", "workspace-write", "danger-full-access"];

impl Import<'_, '_> {
    pub(super) fn codex(&mut self, root: &Node, file: &Path) -> Result<(), PolicyError> {
        if let Some((key, node)) = FENCE_KEYS
            .iter()
            .find_map(|key| Some((key, root.get(key)?)))
        {
            return Err(policy_error!(
                "`{key}` is a key of fence's, but a TOML file is read as Codex's config.toml; write a fence policy in YAML or JSON"
            )
            .at(node.line));
        }
        self.allows_star = true;
        let mut config = with_selected_profile(root)?;
        // These filter the network. Ignoring one would leave the network open.
        let filters = [
            ("network_proxy", root.get("network_proxy")),
            ("experimental_network", root.get("experimental_network")),
            (
                "permissions.network",
                root.get("permissions")
                    .and_then(|all| all.get("network"))
                    .filter(|_| root.get("default_permissions").is_none()),
            ),
        ];
        if let Some((key, node)) = filters
            .into_iter()
            .find_map(|(key, node)| Some((key, node?)))
        {
            return Err(policy_error!(
                "fence does not read `{key}`; move its hosts to `features.network_proxy.domains`"
            )
            .at(node.line));
        }
        let mode = config.take::<At<String>>("sandbox_mode")?;
        let named = config.take::<At<String>>("default_permissions")?;
        // Codex uses `sandbox_mode` if the file has both.
        let profile = match (mode, named) {
            (None, Some(name)) => Profile::named(&name, config.take_node("permissions"), self)?,
            (Some(mode), _) => self.profile_of_mode(mode, &mut config)?,
            (None, None) => {
                let mode = self.default_mode(root, file);
                self.profile_of_mode(mode, &mut config)?
            }
        };
        match profile {
            Some(profile) => {
                self.codex_files(&profile)?;
                let proxy = root.get("features").and_then(|all| all.get("network_proxy"));
                self.codex_network(profile.network, proxy)?;
            }
            None => self.reader.warn(
                root.line,
                "`danger-full-access` leaves writes open, but fence still holds the network to its list",
            ),
        }
        if let Some(policy) = config.take("shell_environment_policy")? {
            self.codex_environment(policy)?;
        }
        // This is not ignored: `default_mode` reads it where it has an effect.
        config.take_node("projects");
        self.ignore_rest(config, "");
        Ok(())
    }

    /// Codex writes only in a project that the user trusts, and reads only such a project's file.
    fn default_mode(&mut self, root: &Node, file: &Path) -> At<String> {
        let trust = root
            .get("projects")
            .and_then(|projects| projects.get(self.project.to_str()?)?.get("trust_level"))
            .and_then(|level| level.read::<String>().ok());
        let is_trusted =
            trust.as_deref() == Some("trusted") || file == self.project.join(".codex/config.toml");
        let mode = if is_trusted {
            "workspace-write"
        } else {
            "read-only"
        };
        self.reader.warn(
            root.line,
            &format!("there is no `sandbox_mode`, so it is `{mode}`, as in Codex"),
        );
        At {
            line: root.line,
            value: mode.into(),
        }
    }

    /// `None` stands for no sandbox.
    fn profile_of_mode(
        &mut self,
        At { line, value: mode }: At<String>,
        config: &mut Table,
    ) -> Result<Option<Profile>, PolicyError> {
        let mut profile = match mode.as_str() {
            "read-only" => return Ok(Some(Profile::read_only(line))),
            "workspace-write" => Profile::workspace(line),
            "danger-full-access" => return Ok(None),
            other => {
                let shown = quoted(other);
                let fix = choices(other, MODES);
                return Err(policy_error!("unknown `sandbox_mode` {shown}; {fix}").at(line));
            }
        };
        if let Some(mut options) = config.take::<Table>("sandbox_workspace_write")? {
            for path in options.list::<String>("writable_roots")? {
                profile.set(path.line, &path.value, None, Access::Write);
            }
            for (key, path) in [
                ("exclude_slash_tmp", SLASH_TMP),
                ("exclude_tmpdir_env_var", TMPDIR),
            ] {
                if options.take(key)? == Some(true) {
                    profile.set(line, path, None, Access::Read);
                }
            }
            profile.network.enabled = options.take("network_access")?;
            self.finish(options)?;
        }
        Ok(Some(profile))
    }
}

/// The top-level settings, overridden by those of the `[profiles.NAME]` that `profile` selects.
fn with_selected_profile(root: &Node) -> Result<Table, PolicyError> {
    let mut config: Table = root.read()?;
    if let Some(At { line, value: name }) = config.take::<At<String>>("profile")? {
        let profiles = config.take_node("profiles");
        let selected = profiles.as_ref().and_then(|profiles| profiles.get(&name));
        let selected = selected.ok_or_else(|| {
            policy_error!(
                "the profile {} is not in this file; add it under `profiles`, or remove `profile`",
                quoted(&name)
            )
            .at(line)
        })?;
        config.override_with(selected.read()?);
    }
    Ok(config)
}

//! sandbox-runtime's settings, and Claude Code's, which nest the same under `sandbox`.

use std::path::Path;

use super::importer::{Import, parse_portless, refuse};
use crate::policy::document::Node;
use crate::policy::error::{PolicyError, policy_error};
use crate::policy::files::{FileMode, PolicyPath};
use crate::policy::rule::{List, Rule};
use crate::policy::statement::{ProxyUrl, Term};
use crate::policy::table::{At, Many, Table};

const NEEDS_PLAIN_TEXT: &str = "it acts on decrypted requests, and fence never opens TLS";

/// Settings for other platforms, or for the tool's own helper programs.
const IGNORED: &[&str] = &[
    "allowAppleEvents",
    "allowPty",
    "bwrapPath",
    "enableWeakerNestedSandbox",
    "enableWeakerNetworkIsolation",
    "git",
    "ignoreViolations",
    "javaAgentJarPath",
    "mandatoryDenySearchDepth",
    "ripgrep",
    "seccomp",
    "socatPath",
    "windows",
];

/// Settings that control when Claude Code uses its sandbox. Under fence, every command is fenced.
const IGNORED_IN_CLAUDE_CODE: &[&str] = &[
    "allowUnsandboxedCommands",
    "autoAllowBashIfSandboxed",
    "enabled",
    "enabledPlatforms",
    "excludedCommands",
    "failIfUnavailable",
];

impl Import<'_, '_> {
    pub(super) fn sandbox_runtime(&mut self, root: &Node) -> Result<(), PolicyError> {
        let mut settings: Table = root.read()?;
        settings.take_node("$schema");
        let closed = [Term::FileMode(FileMode::ReadOnly), Term::NoTmpWrite];
        match settings.take_node("filesystem") {
            Some(section) => self.filesystem(&section, &self.reader.context.cwd, &closed)?,
            None => self.reader.warn(root.line, "there is no `filesystem` section, so this file leaves writes open; add one, or pass --files workspace"),
        }
        self.rest(settings)
    }

    pub(super) fn claude_code(&mut self, root: &Node, file: &Path) -> Result<(), PolicyError> {
        let mut settings: Table = root.read()?;
        settings.take_node("$schema");
        let mut sandbox: Table = settings.take("sandbox")?.ok_or_else(|| {
            policy_error!(
                "these Claude Code settings have no `sandbox` section; add one, or use --allow"
            )
            .at(root.line)
        })?;

        // Relative paths start in ~/.claude for the user's settings, and at the project otherwise.
        let users = self
            .reader
            .context
            .home
            .as_ref()
            .map(|home| home.join(".claude"));
        let base = file
            .parent()
            .filter(|dir| Some(*dir) == users.as_deref())
            .unwrap_or(self.project);
        if let Some(permissions) = settings.take("permissions")? {
            self.permissions(permissions, base)?;
        }
        let others = settings.into_entries().into_iter();
        self.ignored
            .extend(others.map(|(key, _)| (key.line, key.value)));

        let mode = Term::FileMode(FileMode::Workspace);
        match sandbox.take_node("filesystem") {
            Some(section) => self.filesystem(&section, base, &[mode])?,
            None => self.reader.add(root.line, mode),
        }
        self.ignore(&mut sandbox, IGNORED_IN_CLAUDE_CODE);
        self.rest(sandbox)
    }

    /// Rules for Claude Code's own tools. A denied domain or path binds its sandbox too.
    fn permissions(&mut self, mut permissions: Table, base: &Path) -> Result<(), PolicyError> {
        let mut other_denial = None;
        for At { line, value } in permissions.list::<String>("deny")? {
            match value
                .strip_suffix(')')
                .and_then(|rule| rule.split_once('('))
            {
                Some(("WebFetch", what)) if let Some(host) = what.strip_prefix("domain:") => {
                    let rule =
                        Rule::parse(host, Some(List::Deny)).map_err(|error| error.at(line))?;
                    self.host(line, List::Deny, rule)?;
                }
                Some(("Read", path)) => self.denied_path(line, path, base, Term::Hide)?,
                Some(("Edit", path)) => self.denied_path(line, path, base, Term::ReadOnly)?,
                _ => other_denial = other_denial.or(Some(line)),
            }
        }
        self.ignored.extend(other_denial.map(|line| {
            (
                line,
                "permissions.deny (but for its domains and paths)".into(),
            )
        }));
        let others = permissions.into_entries().into_iter();
        self.ignored
            .extend(others.map(|(key, _)| (key.line, format!("permissions.{}", key.value))));
        Ok(())
    }

    /// In a permission, `//` starts at the root, `/` at `base`, and the rest in the current directory.
    fn denied_path(
        &mut self,
        line: usize,
        path: &str,
        base: &Path,
        term: fn(PolicyPath) -> Term,
    ) -> Result<(), PolicyError> {
        let (value, base) = match path.strip_prefix('/') {
            Some(rest) => (rest.into(), base),
            None => (path.into(), self.reader.context.cwd.as_path()),
        };
        self.reader
            .paths(Many(vec![At { line, value }]), base, term)
    }

    fn rest(&mut self, mut settings: Table) -> Result<(), PolicyError> {
        if let Some(network) = settings.take("network")? {
            self.network(network)?;
        }
        refuse(
            &mut settings,
            &["credentials", "tlsTerminate"],
            NEEDS_PLAIN_TEXT,
        )?;
        self.ignore(&mut settings, IGNORED);
        settings.finish()
    }

    fn network(&mut self, mut network: Table) -> Result<(), PolicyError> {
        for (key, list) in [
            ("allowedDomains", List::Allow),
            ("deniedDomains", List::Deny),
        ] {
            for At { line, value } in network.list::<String>(key)? {
                let rule = Rule::parse(&value, list.denies().then_some(list));
                self.host(line, list, rule.map_err(|error| error.at(line))?)?;
            }
        }
        for At { line, value } in network.list::<String>("deniedResolvedAddresses")? {
            let rule =
                parse_portless(&value, List::DenyAddresses).map_err(|error| error.at(line))?;
            self.host(line, List::DenyAddresses, rule)?;
        }
        let sockets: Many<String> = network.list("allowUnixSockets")?;
        if let Some(first) = sockets.0.first() {
            self.reader.warn(first.line, "fence opens the sockets in `allowUnixSockets`, which sandbox-runtime does only on macOS");
        }
        self.reader
            .paths(sockets, &self.reader.context.cwd, Term::Socket)?;
        self.reader
            .add_if(network.take("allowAllUnixSockets")?, true, Term::AllSockets);
        if let Some(proxy) = network.take("parentProxy")? {
            self.parent_proxy(proxy)?;
        }
        let per_request = [
            "allowRead",
            "allowWrite",
            "denyRead",
            "denyWrite",
            "askRead",
            "askWrite",
            "tlsTerminate",
            "mitmProxy",
            "filterRequest",
            "credentials",
        ];
        refuse(&mut network, &per_request, NEEDS_PLAIN_TEXT)?;
        refuse(
            &mut network,
            &["httpProxyPort", "socksProxyPort"],
            "it leaves the filtering to another proxy",
        )?;
        self.ignore(
            &mut network,
            &[
                "allowLocalBinding",
                "allowMachLookup",
                "allowManagedDomainsOnly",
                "deniedDomainReasons",
                "strictAllowlist",
            ],
        );
        network.finish()
    }

    fn parent_proxy(&mut self, mut proxy: Table) -> Result<(), PolicyError> {
        let (http, https) = (
            proxy.take::<At<String>>("http")?,
            proxy.take::<At<String>>("https")?,
        );
        if let (Some(http), Some(https)) = (&http, &https)
            && http.value != https.value
        {
            return Err(policy_error!(
                "fence chains to one proxy; make `http` and `https` the same"
            )
            .at(https.line));
        }
        if let Some(At { line, value }) = https.or(http) {
            let url = ProxyUrl::parse(value).map_err(|error| error.at(line))?;
            self.reader.add(line, Term::UpstreamProxy(url));
        }
        self.ignore(&mut proxy, &["noProxy"]);
        proxy.finish()
    }

    /// Reads a `filesystem` section. `baseline` holds the terms that apply before any listed path.
    fn filesystem(
        &mut self,
        section: &Node,
        base: &Path,
        baseline: &[Term],
    ) -> Result<(), PolicyError> {
        let mut files: Table = section.read()?;
        if files.take("disabled")? == Some(true) {
            self.reader.warn(
                section.line,
                "`filesystem.disabled` is set, so this file leaves writes open",
            );
            return Ok(());
        }
        baseline
            .iter()
            .for_each(|term| self.reader.add(section.line, term.clone()));
        self.reader
            .paths(files.list("allowWrite")?, base, Term::Write)?;
        self.reader
            .paths(files.list("denyWrite")?, base, Term::ReadOnly)?;
        self.reader
            .paths(files.list("denyRead")?, base, Term::Hide)?;
        self.reader
            .paths(files.list("allowRead")?, base, Term::Reveal)?;
        self.ignore(&mut files, &["allowGitConfig", "allowManagedReadPathsOnly"]);
        files.finish()
    }
}

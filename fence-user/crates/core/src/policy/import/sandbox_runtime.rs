//! sandbox-runtime's settings. Claude Code nests the same under `sandbox`.

use std::path::Path;

use super::importer::{Fallback, Import, NEEDS_PLAIN_TEXT, parse_portless, refuse};
use crate::policy::document::{Node, Value};
use crate::policy::error::{PolicyError, policy_error};
use crate::policy::files::FileMode;
use crate::policy::path_list::PathEntry;
use crate::policy::policy_path::PathSyntax;
use crate::policy::rule::{List, Rule};
use crate::policy::statement::{ProxyUrl, Term};
use crate::policy::table::{At, FromNode, Many, Table};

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

/// A path or a pattern, or `{ "path": …, "literal": true }`.
struct ListedPath(String, PathSyntax);

impl Import<'_, '_> {
    pub(super) fn sandbox_runtime(&mut self, root: &Node) -> Result<(), PolicyError> {
        let mut settings: Table = root.read()?;
        settings.take_node("$schema");
        let cwd = &self.reader.context.cwd;
        let closed = [Term::FileMode(FileMode::ReadOnly), Term::NoTmpWrite];
        let fallback = settings.take("default")?;
        if let Some(section) = settings.take_node("filesystem") {
            self.filesystem(&section, cwd, &closed, fallback)?;
        }
        self.sandbox_settings(settings, cwd)
    }

    /// Reads all but the `filesystem` section.
    pub(super) fn sandbox_settings(
        &mut self,
        mut settings: Table,
        base: &Path,
    ) -> Result<(), PolicyError> {
        if let Some(network) = settings.take("network")? {
            self.network(network)?;
        }
        if let Some(credentials) = settings.take("credentials")? {
            self.credentials(credentials, base)?;
        }
        self.reader
            .add_if_on(settings.take("allowNestedUserNamespaces")?, Term::Nested);
        refuse(&mut settings, &["tlsTerminate"], NEEDS_PLAIN_TEXT)?;
        self.ignore(&mut settings, IGNORED);
        self.finish(settings)
    }

    fn credentials(&mut self, mut credentials: Table, base: &Path) -> Result<(), PolicyError> {
        let files = self.denied_credentials(credentials.list("files")?, "path")?;
        self.paths(files, base, Term::Hide)?;
        let variables = self.denied_credentials(credentials.list("envVars")?, "name")?;
        self.reader.variables(variables, Term::HideEnv)?;
        // These say how masked credentials are put back, and none is masked.
        self.ignore(
            &mut credentials,
            &["allowPlaintextInject", "awsPairs", "sigv4"],
        );
        self.finish(credentials)
    }

    /// The `key` of each entry. Fails on one whose mode is not `deny`.
    fn denied_credentials(
        &mut self,
        entries: Many<Table>,
        key: &'static str,
    ) -> Result<Many<String>, PolicyError> {
        let mut denied = Vec::new();
        for At {
            line,
            value: mut entry,
        } in entries
        {
            match (entry.take(key)?, entry.take::<String>("mode")?.as_deref()) {
                (Some(name), Some("deny")) => denied.push(name),
                (Some(_), Some("mask")) => {
                    return Err(policy_error!("fence cannot enforce `mask` in `credentials`: {NEEDS_PLAIN_TEXT}; write \"deny\" to hide it from the job").at(line));
                }
                _ => {
                    return Err(policy_error!(
                        "an entry of `credentials` needs `{key}` and \"mode\": \"deny\""
                    )
                    .at(line));
                }
            }
            self.ignore(
                &mut entry,
                &[
                    "decode",
                    "extract",
                    "injectHosts",
                    "maskClaims",
                    "maskDuplicates",
                    "onExtractNoMatch",
                ],
            );
            self.finish(entry)?;
        }
        Ok(Many(denied))
    }

    fn network(&mut self, mut network: Table) -> Result<(), PolicyError> {
        if let Some(At {
            line,
            value: Fallback::Allow,
        }) = network.take("default")?
        {
            return Err(policy_error!(
                "`network.default` can only be \"deny\"; list the hosts, or learn them with --audit"
            )
            .at(line));
        }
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
        for At { line, value: port } in network.list::<String>("allowLocalPorts")? {
            let rule =
                Rule::parse(&format!("localhost:{port}"), None).map_err(|error| error.at(line))?;
            self.reader.warn(line, &format!("fence opens {rule} for `allowLocalPorts`, which sandbox-runtime does only on macOS"));
            self.host(line, List::Allow, rule)?;
        }
        let sockets: Many<String> = network.list("allowUnixSockets")?;
        if let Some(first) = sockets.0.first() {
            self.reader.warn(first.line, "fence opens the sockets in `allowUnixSockets`, which sandbox-runtime does only on macOS");
        }
        self.reader
            .paths(sockets, &self.reader.context.cwd, Term::Socket)?;
        self.reader
            .add_if_on(network.take("allowAllUnixSockets")?, Term::AllSockets);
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
            "refuseOpaqueTunnels",
            "requireHostMatch",
            "ruleCallbacks",
            "stripResponseHeaders",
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
                "allowPlaintextHeaderSet",
                "ambiguousRequestTarget",
                "deniedDomainReasons",
                "strictAllowlist",
            ],
        );
        self.finish(network)
    }

    fn parent_proxy(&mut self, mut proxy: Table) -> Result<(), PolicyError> {
        let http = proxy.take::<At<String>>("http")?;
        let https = proxy.take::<At<String>>("https")?;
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
        self.finish(proxy)
    }

    /// Reads a `filesystem` section. `baseline` holds the terms that apply before any listed path.
    pub(super) fn filesystem(
        &mut self,
        section: &Node,
        base: &Path,
        baseline: &[Term],
        fallback: Option<Fallback>,
    ) -> Result<(), PolicyError> {
        let mut files: Table = section.read()?;
        if files.take("disabled")? == Some(true) {
            self.reader.warn(
                section.line,
                "`filesystem.disabled` is set, so this file leaves writes open",
            );
            return Ok(());
        }
        if files.take("default")?.or(fallback) == Some(Fallback::Allow) {
            self.reader.warn(
                section.line,
                "`default` is \"allow\", so this file leaves writes open, except in `denyWrite`",
            );
        } else {
            for term in baseline {
                self.reader.add(section.line, term.clone());
            }
        }
        for (key, term) in [
            ("allowWrite", Term::Write as fn(_) -> _),
            ("denyWrite", Term::ReadOnly),
            ("denyRead", Term::Hide),
            ("allowRead", Term::Unhide),
        ] {
            let entries = files.list(key)?.into_iter();
            let entries = entries.map(
                |At {
                     line,
                     value: ListedPath(written, syntax),
                 }| PathEntry {
                    line,
                    written,
                    base,
                    syntax,
                    has_negation: false,
                },
            );
            self.reader.path_entries(entries, term)?;
        }
        self.ignore(&mut files, &["allowGitConfig", "allowManagedReadPathsOnly"]);
        self.finish(files)
    }
}

impl FromNode for ListedPath {
    fn from_node(node: &Node) -> Result<Self, PolicyError> {
        if !matches!(node.value, Value::Map(_)) {
            return Ok(Self(node.read()?, PathSyntax::Anchored));
        }
        let mut entry: Table = node.read()?;
        match (entry.take("path")?, entry.take("literal")?) {
            (Some(path), Some(true)) => entry.finish().map(|()| Self(path, PathSyntax::Literal)),
            _ => Err(policy_error!(
                "found a map; write a path, or {{ \"path\": PATH, \"literal\": true }}"
            )),
        }
    }
}

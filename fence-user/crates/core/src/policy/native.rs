//! fence's own policy file. The JSON Schema is generated from these types and their comments.

use std::path::Path;

use super::document::{self, Node, Value};
use super::error::{PolicyError, choices, policy_error, quoted};
use super::files::FileMode;
use super::ports::Ports;
use super::presets;
use super::reader::Reader;
use super::routes::{RepoEntry, SecretEntry};
use super::rule::{List, Rule};
use super::selector::{OriginTerm, Selector};
use super::statement::{ProxyUrl, Term};
use super::table::{At, FromNode, Many, Table};

/// What a command run under fence may reach. No rules means no network.
#[cfg_attr(
    test,
    derive(schemars::JsonSchema),
    schemars(title = "fence policy", deny_unknown_fields)
)]
pub(super) struct PolicyFile {
    /// The version of this format.
    version: Option<Version>,
    /// Built-in lists of hosts to allow; `fence presets` shows them.
    presets: Option<Many<PresetName>>,
    /// Names to allow. With no port, a rule opens every TCP port.
    allow: Option<Many<Entry>>,
    /// Names to refuse, on TCP and UDP. A deny rule always wins.
    deny: Option<Many<Entry>>,
    /// Addresses and networks to allow. IPv6 goes in brackets.
    allow_addresses: Option<Many<Entry>>,
    /// Addresses and networks to refuse, whatever resolves to them.
    deny_addresses: Option<Many<Entry>>,
    /// Under `fence attach`, more rules for some units and containers.
    origins: Option<Many<OriginEntry>>,
    /// Ports on which the job accepts clients from the network, each `PORT[-PORT][/udp]`.
    listen: Option<Many<PortRange>>,
    /// Unix sockets of the host to allow: a path, or `@name` for an abstract one.
    allow_sockets: Option<Many<String>>,
    /// What the job may read and write.
    files: Option<FileRules>,
    /// The environment that the job gets.
    env: Option<EnvRules>,
    /// Keys that stay outside the job. fence adds each to the job's requests to one URL.
    secrets: Option<Many<SecretEntry>>,
    /// Git repositories that the job may fetch, and the branches that it may push to.
    repos: Option<Many<RepoEntry>>,
    /// Let the job start sandboxes of its own.
    nested: Option<At<bool>>,
    /// The proxy that is this network's way out. By default it comes from the environment.
    upstream_proxy: Option<At<String>>,
    /// Let no other layer widen the policy. Only for /etc/fence/policy.yaml.
    locked: Option<At<bool>>,
}

/// Give one of `unit`, `container` and `image`. In each, `*` matches any characters and `?` one.
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(deny_unknown_fields))]
struct OriginEntry {
    /// A service or a scope of the system, such as `billing*.service`.
    unit: Option<String>,
    /// The name of a Docker or Podman container.
    container: Option<String>,
    /// A container's image, with or without its tag.
    image: Option<String>,
    /// Built-in lists of hosts to allow.
    presets: Option<Many<PresetName>>,
    /// Names to allow.
    allow: Option<Many<Entry>>,
    /// Names to refuse, even if the shared list allows them.
    deny: Option<Many<Entry>>,
    /// Addresses and networks to allow.
    allow_addresses: Option<Many<Entry>>,
    /// Addresses and networks to refuse.
    deny_addresses: Option<Many<Entry>>,
    /// Refuse this origin nothing, and record what its list would have refused.
    audit: Option<At<bool>>,
}

#[cfg_attr(test, derive(schemars::JsonSchema), schemars(deny_unknown_fields))]
struct FileRules {
    /// Where the job may write. The default is `workspace`.
    mode: Option<At<FileMode>>,
    /// More paths or .gitignore patterns to write in, in every mode but `host`.
    write: Option<Many<String>>,
    /// Paths or .gitignore patterns that cannot be changed, in any mode.
    read_only: Option<Many<String>>,
    /// Paths or .gitignore patterns that cannot be read, in any mode.
    hide: Option<Many<String>>,
    /// Credential files that the job may read although their service is off the list. `hide` wins.
    reveal: Option<Many<String>>,
}

#[cfg_attr(test, derive(schemars::JsonSchema), schemars(deny_unknown_fields))]
struct EnvRules {
    /// Variables that the job does not get. `*` matches any characters, and `?` one.
    hide: Option<Many<String>>,
    /// Credential variables that the job gets although their service is off the list. `hide` wins.
    pass: Option<Many<String>>,
}

#[cfg_attr(test, derive(schemars::JsonSchema), schemars(untagged))]
enum Entry {
    /// `TARGET[:PORT[-PORT]][/udp]`, such as `example.com:443`, `*.example.org` or `build-*.example.org`.
    Text(String),
    Detailed(DetailedRule),
}

#[cfg_attr(test, derive(schemars::JsonSchema), schemars(deny_unknown_fields))]
struct DetailedRule {
    /// A name, which may have wildcards, or in an address list an address or a network.
    host: String,
    /// Ports, each `PORT[-PORT][/udp]`.
    ports: Option<Many<PortRange>>,
    /// Let the name resolve to a private address. True for an exact name, false under a wildcard.
    private: Option<bool>,
    /// Set to false to skip the check of the TLS server name and the HTTP Host.
    check_name: Option<bool>,
    /// In a deny list: record the denial, but print nothing and do not trip --fail-on-deny.
    quiet: Option<bool>,
}

pub(super) struct Version;
pub(super) struct PresetName(String);
pub(super) struct PortRange(Ports);

/// Reads a RULE of the command line, in its text form or its `{ … }` form.
pub fn parse_rule(text: &str) -> Result<Rule, PolicyError> {
    parse_rule_in(text, None)
}

/// As [`parse_rule`], with errors that suit the list that the rule is meant for.
pub(super) fn parse_rule_in(text: &str, list: Option<List>) -> Result<Rule, PolicyError> {
    parse_entry(text, Entry::Text)?.into_rule(list)
}

/// Reads a flag's value: the `{ … }` form of a list's entry, or else its `plain` form.
pub(super) fn parse_entry<T: FromNode>(
    text: &str,
    plain: fn(String) -> T,
) -> Result<T, PolicyError> {
    if text.trim_start().starts_with('{') {
        document::parse(text)?.read()
    } else {
        Ok(plain(text.into()))
    }
}

/// Reads the document's statements into `reader`. Relative paths start at `base`.
pub(super) fn read(root: &Node, base: &Path, reader: &mut Reader) -> Result<(), PolicyError> {
    let file: PolicyFile = root.read()?;
    // Reading the version has checked it.
    let (Some(Version) | None) = file.version;
    let lists = [
        (List::Allow, file.allow),
        (List::Deny, file.deny),
        (List::AllowAddresses, file.allow_addresses),
        (List::DenyAddresses, file.deny_addresses),
    ];
    read_host_rules(file.presets, lists, reader)?;
    for At { line, value } in file.origins.unwrap_or_default() {
        value.read(reader).map_err(|error| error.at(line))?;
    }
    for At { line, value } in file.listen.unwrap_or_default() {
        reader.add(line, Term::Listen(value.0));
    }
    reader.paths(file.allow_sockets.unwrap_or_default(), base, Term::Socket)?;
    if let Some(files) = file.files {
        if let Some(mode) = files.mode {
            reader.add(mode.line, Term::FileMode(mode.value));
        }
        reader.paths(files.write.unwrap_or_default(), base, Term::Write)?;
        reader.paths(files.read_only.unwrap_or_default(), base, Term::ReadOnly)?;
        reader.paths(files.hide.unwrap_or_default(), base, Term::Hide)?;
        reader.paths(files.reveal.unwrap_or_default(), base, Term::Reveal)?;
    }
    if let Some(env) = file.env {
        reader.variables(env.hide.unwrap_or_default(), Term::HideEnv)?;
        reader.variables(env.pass.unwrap_or_default(), Term::PassEnv)?;
    }
    // Under a lock, the user's environment must not choose where a route leads.
    let is_locked = file.locked.as_ref().is_some_and(|locked| locked.value);
    let environment = if is_locked {
        None
    } else {
        Some(reader.context)
    };
    for At { line, value } in file.secrets.unwrap_or_default() {
        let secret = value.into_secret(environment);
        reader.add(line, Term::Secret(secret.map_err(|error| error.at(line))?));
    }
    for At { line, value } in file.repos.unwrap_or_default() {
        match value.look_up_remote(base, reader.context) {
            Ok(of_remote) => {
                let repo = value.into_repo(of_remote).map_err(|error| error.at(line))?;
                reader.add(line, Term::Repo(repo));
            }
            // One file serves many checkouts, and not each has the remote.
            Err(fault) => reader.warn(line, &format!("this entry of `repos` is skipped: {fault}")),
        }
    }
    if let Some(At { line, value }) = file.upstream_proxy {
        let url = ProxyUrl::parse(value).map_err(|error| error.at(line))?;
        reader.add(line, Term::UpstreamProxy(url));
    }
    reader.add_if_on(file.nested, Term::Nested);
    match file.locked {
        Some(At { line, value: true }) => reader.lock(line),
        _ => Ok(()),
    }
}

fn read_host_rules(
    presets: Option<Many<PresetName>>,
    lists: [(List, Option<Many<Entry>>); 4],
    reader: &mut Reader,
) -> Result<(), PolicyError> {
    for name in presets.unwrap_or_default() {
        read_preset(name.line, &name.value.0, reader)?;
    }
    for (list, entries) in lists {
        for At { line, value } in entries.unwrap_or_default() {
            let rule = value
                .into_rule(Some(list))
                .map_err(|error| error.at(line))?;
            reader.rule(line, list, rule)?;
        }
    }
    Ok(())
}

/// Reads a preset's statements into `reader`, with `line` as their origin.
pub(super) fn read_preset(line: usize, name: &str, reader: &mut Reader) -> Result<(), PolicyError> {
    let preset = presets::find(name).map_err(|error| error.at(line))?;
    reader.within_preset(line, preset.name, |reader| {
        if preset.agent.is_some() {
            reader.add(line, Term::Agent(preset.name));
        }
        read(&document::parse(preset.text)?, Path::new("/"), reader)
    })
}

impl OriginEntry {
    fn read(self, reader: &mut Reader) -> Result<(), PolicyError> {
        let selector = match (self.unit, self.container, self.image) {
            (Some(unit), None, None) => Selector::unit(&unit)?,
            (None, Some(container), None) => Selector::Container(container),
            (None, None, Some(image)) => Selector::Image(image),
            _ => {
                return Err(policy_error!(
                    "an entry of `origins` needs exactly one of `unit`, `container` and `image`; start each entry with a dash"
                ));
            }
        };
        let lists = [
            (List::Allow, self.allow),
            (List::Deny, self.deny),
            (List::AllowAddresses, self.allow_addresses),
            (List::DenyAddresses, self.deny_addresses),
        ];
        reader.within_origin(&selector, |reader| {
            read_host_rules(self.presets, lists, reader)
        })?;
        reader.add_if_on(self.audit, Term::ForOrigin(selector, OriginTerm::Audit));
        Ok(())
    }
}

impl Entry {
    fn into_rule(self, list: Option<List>) -> Result<Rule, PolicyError> {
        let detailed = match self {
            Self::Text(text) => return Rule::parse(&text, list),
            Self::Detailed(detailed) => detailed,
        };
        let mut rule = Rule::parse(&detailed.host, list)?;
        if let Some(ranges) = detailed.ports {
            if rule.ports.is_some() {
                return Err(policy_error!(
                    "both `host` and `ports` give a port; leave it out of `host`"
                ));
            }
            let ports = rule.ports.insert(Ports::default());
            for range in ranges {
                ports.add(&range.value.0);
            }
        }
        rule.private = detailed.private.unwrap_or(rule.private);
        rule.check_name = detailed.check_name.unwrap_or(rule.check_name);
        rule.quiet = detailed.quiet.unwrap_or(rule.quiet);
        Ok(rule)
    }
}

impl FromNode for PolicyFile {
    fn from_node(node: &Node) -> Result<Self, PolicyError> {
        if matches!(node.value, Value::Text(_) | Value::List(_)) {
            return Err(policy_error!(
                "a policy starts with a key, as in `allow: [example.com]`; a bare list is read only \
                 by --policy, with --policy-format hosts or --policy-format harden-runner"
            ));
        }
        let mut table = Table::any_case(node)?;
        table.take_node("$schema");
        let file = Self {
            version: table.take("version")?,
            presets: table.take("presets")?,
            allow: table.take("allow")?,
            deny: table.take("deny")?,
            allow_addresses: table.take("allow_addresses")?,
            deny_addresses: table.take("deny_addresses")?,
            origins: table.take("origins")?,
            listen: table.take("listen")?,
            allow_sockets: table.take("allow_sockets")?,
            files: table.take("files")?,
            env: table.take("env")?,
            secrets: table.take("secrets")?,
            repos: table.take("repos")?,
            nested: table.take("nested")?,
            upstream_proxy: table.take("upstream_proxy")?,
            locked: table.take("locked")?,
        };
        table.finish()?;
        Ok(file)
    }
}

impl FromNode for OriginEntry {
    fn from_node(node: &Node) -> Result<Self, PolicyError> {
        let mut table = Table::any_case(node)?;
        let entry = Self {
            unit: table.take("unit")?,
            container: table.take("container")?,
            image: table.take("image")?,
            presets: table.take("presets")?,
            allow: table.take("allow")?,
            deny: table.take("deny")?,
            allow_addresses: table.take("allow_addresses")?,
            deny_addresses: table.take("deny_addresses")?,
            audit: table.take("audit")?,
        };
        table.finish()?;
        Ok(entry)
    }
}

impl FromNode for FileRules {
    fn from_node(node: &Node) -> Result<Self, PolicyError> {
        let mut table = Table::any_case(node)?;
        let rules = Self {
            mode: table.take("mode")?,
            write: table.take("write")?,
            read_only: table.take("read_only")?,
            hide: table.take("hide")?,
            reveal: table.take("reveal")?,
        };
        table.finish()?;
        Ok(rules)
    }
}

impl FromNode for EnvRules {
    fn from_node(node: &Node) -> Result<Self, PolicyError> {
        let mut table = Table::any_case(node)?;
        let rules = Self {
            hide: table.take("hide")?,
            pass: table.take("pass")?,
        };
        table.finish()?;
        Ok(rules)
    }
}

impl FromNode for Entry {
    fn from_node(node: &Node) -> Result<Self, PolicyError> {
        match &node.value {
            Value::Map(pairs) => match &pairs[..] {
                // YAML reads `example.com: 443`, with its space, as a map.
                [
                    (
                        Node {
                            value: Value::Text(host),
                            ..
                        },
                        port,
                    ),
                ] if host.contains('.') || host.eq_ignore_ascii_case("localhost") => {
                    let port = port.read::<String>().unwrap_or_default();
                    Ok(Self::Text(format!("{host}:{port}")))
                }
                _ => node.read().map(Self::Detailed),
            },
            // And it reads `[2001:db8::1]` as a list.
            Value::List(items) => match &items[..] {
                [
                    Node {
                        value: Value::Text(address),
                        ..
                    },
                ] if address.matches(':').count() > 1 => Ok(Self::Text(format!("[{address}]"))),
                _ => Err(policy_error!(
                    "found a list inside the list; give each rule an entry of its own"
                )),
            },
            _ => node.read().map(Self::Text),
        }
    }
}

impl FromNode for DetailedRule {
    fn from_node(node: &Node) -> Result<Self, PolicyError> {
        let mut table = Table::any_case(node)?;
        let host = table.take("host")?;
        let ports = match table.take_node("ports") {
            Some(ports) if ports.is_empty() => {
                return Err(policy_error!(
                    "`ports` is empty; list a port, or remove the key to mean every port"
                )
                .at(ports.line));
            }
            ports => ports.map(|ports| ports.read()).transpose()?,
        };
        let private = table.take("private")?;
        let check_name = table.take("check_name")?;
        let quiet = table.take("quiet")?;
        table.finish()?;
        let host = host.ok_or_else(|| policy_error!("the rule has no `host`; add one"))?;
        Ok(Self {
            host,
            ports,
            private,
            check_name,
            quiet,
        })
    }
}

impl FromNode for Version {
    fn from_node(node: &Node) -> Result<Self, PolicyError> {
        match node.read::<String>()?.as_str() {
            "1" | "1.0" => Ok(Self),
            other => Err(policy_error!(
                "version {} is not known; write `version: 1`, or upgrade fence",
                quoted(other)
            )),
        }
    }
}

impl FromNode for PresetName {
    fn from_node(node: &Node) -> Result<Self, PolicyError> {
        node.read().map(Self)
    }
}

impl FromNode for PortRange {
    fn from_node(node: &Node) -> Result<Self, PolicyError> {
        Ports::parse(&node.read::<String>()?).map(Self)
    }
}

impl FromNode for FileMode {
    fn from_node(node: &Node) -> Result<Self, PolicyError> {
        let name: String = node.read()?;
        let is_named = |mode: &Self| {
            mode.to_string()
                .eq_ignore_ascii_case(&name.replace('_', "-"))
        };
        Self::ALL.into_iter().find(is_named).ok_or_else(|| {
            policy_error!(
                "unknown mode {}; {}",
                quoted(&name),
                choices(&name, &["host", "workspace", "copy", "read-only"])
            )
        })
    }
}

//! What other programs may rely on. These types wrap the inner ones, which are free to change.

use std::ffi::OsString;
use std::net::IpAddr;

use crate::decision::{Destination, Environment, Ruleset};
use crate::net::Protocol;
use crate::policy::{Context, HostName};
use crate::reason::Reason;
use crate::{policy, receipt};

/// A policy or a receipt that cannot be read. The message names the cause and the fix.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    fn new(error: &anyhow::Error) -> Self {
        Self(format!("{error:#}"))
    }
}

/// The rules of one policy file.
pub struct Policy(Ruleset);

impl Policy {
    /// Reads a policy file of fence's own, in YAML or JSON, and puts all of it in force.
    ///
    /// `variables` are the environment, for paths that start with `~` or hold `$NAME`.
    pub fn parse(
        bytes: &[u8],
        variables: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> Result<Self, Error> {
        let context = Context::without_files(variables.into_iter().collect());
        let policy = policy::parse_alone(bytes, &context).map_err(|error| Error::new(&error))?;
        Ok(Self(Ruleset::new(policy, Environment::default())))
    }

    /// Whether a job may connect or send to `host`, which is a name or an IP address.
    ///
    /// Nothing is looked up. In a run, an allowed name is still refused if all that it resolves to is
    /// denied, unsafe or private. Only loopback counts as the job's own machine.
    pub fn decide(&self, host: &str, port: u16, protocol: Protocol) -> Decision {
        let destination = match (host.parse::<IpAddr>(), host.parse::<HostName>()) {
            (Ok(address), _) => Destination::by_address(address.to_canonical()),
            (_, Ok(name)) => self.0.destination_of_name(&name),
            _ => return Decision(Some(Reason::InvalidName)),
        };
        let refusal = self.0.decide(&destination).on(protocol, port).err();
        Decision(refusal.map(|refusal| refusal.reason))
    }
}

/// Whether a destination is allowed, and if not, why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision(Option<Reason>);

impl Decision {
    /// Whether the policy lets a job reach it.
    pub fn is_allowed(&self) -> bool {
        self.0.is_none()
    }

    /// Why it is refused, as a receipt would record it.
    pub fn reason(&self) -> Option<&Reason> {
        self.0.as_ref()
    }
}

/// What one run reached and what it was refused.
///
/// Host names and commands in it are the job's own text. Escape them before showing them.
pub struct Receipt(receipt::Receipt);

impl Receipt {
    /// Reads what `--receipt` or `--events` wrote. Returns each run in it, oldest first.
    pub fn parse(bytes: &[u8]) -> Result<Vec<Self>, Error> {
        let runs = receipt::parse(bytes).map_err(|error| Error::new(&error))?;
        Ok(runs
            .earlier
            .into_iter()
            .chain([runs.last])
            .map(Self)
            .collect())
    }

    /// The id that `fence ps` showed for the run.
    pub fn run_id(&self) -> &str {
        &self.0.run.id
    }

    /// The command's exit status. `None` if the run had not ended.
    pub fn exit_code(&self) -> Option<i32> {
        self.0.run.exit_code
    }

    /// What was refused, or in an audit would have been: one for each target and command.
    pub fn denials(&self) -> impl Iterator<Item = Denial<'_>> {
        self.0.denials.iter().map(Denial)
    }

    /// What was reached: one for each host, address and port.
    pub fn connections(&self) -> impl Iterator<Item = Connection<'_>> {
        self.0.allowed.iter().map(Connection)
    }
}

/// The refused attempts of one command on one target.
pub struct Denial<'a>(&'a receipt::Denial);

impl Denial<'_> {
    /// The host or address, with the port if there was one. Control characters are escaped.
    pub fn target(&self) -> String {
        self.0.target()
    }

    /// Why it was refused.
    pub fn reason(&self) -> &Reason {
        &self.0.attempt.reason
    }

    /// The arguments of the command that tried, with credentials masked.
    pub fn command(&self) -> &[String] {
        self.0.command.args()
    }

    /// How many times it tried.
    pub fn count(&self) -> u64 {
        self.0.count
    }
}

/// The allowed traffic with one port of a host.
pub struct Connection<'a>(&'a receipt::Allowed);

impl Connection<'_> {
    /// The name, or the address if the job used no name.
    pub fn host(&self) -> String {
        let address = self.0.address.map(|address| address.to_string());
        self.0.host.clone().or(address).unwrap_or_default()
    }

    /// The destination port.
    pub fn port(&self) -> u16 {
        self.0.port
    }

    /// TCP or UDP.
    pub fn protocol(&self) -> Protocol {
        self.0.protocol
    }
}

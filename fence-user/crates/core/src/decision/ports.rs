//! A decision about every port of one destination.

use crate::net::Protocol;
use crate::policy::Ports;
use crate::reason::{Reason, Refusal};

/// How a port is open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Open,
    /// Open only to a connection whose TLS SNI or HTTP `Host` is a name that resolved to the
    /// address.
    Checked,
}

/// The open ports of a destination. The two sets are disjoint.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OpenPorts {
    pub unchecked: Ports,
    pub checked: Ports,
}

impl OpenPorts {
    pub fn contains(&self, protocol: Protocol, port: u16) -> bool {
        self.unchecked.contains(protocol, port) || self.checked.contains(protocol, port)
    }

    pub fn all(&self) -> Ports {
        self.unchecked.union(&self.checked)
    }

    pub fn add(&mut self, other: &Self) {
        self.unchecked.add(&other.unchecked);
        self.checked = self.checked.union(&other.checked).minus(&self.unchecked);
    }
}

/// Which ports of a destination are open, and why each of the others is not.
#[derive(Clone, Debug)]
pub struct Decision {
    pub open: OpenPorts,
    /// Disjoint from each other and from `open`, with the most specific reason first.
    refused: Vec<(Ports, Refusal)>,
    /// The reason for every other port.
    otherwise: Reason,
}

impl Decision {
    pub fn on(&self, protocol: Protocol, port: u16) -> Result<Access, Refusal> {
        if self.open.checked.contains(protocol, port) {
            return Ok(Access::Checked);
        }
        if self.open.unchecked.contains(protocol, port) {
            return Ok(Access::Open);
        }
        for (ports, refusal) in &self.refused {
            if ports.contains(protocol, port) {
                return Err(refusal.clone());
            }
        }
        Err(self.otherwise.clone().into())
    }

    /// Succeeds if any of `ports` is open. If they are refused for several reasons, gives the most
    /// general one.
    pub fn on_any(&self, ports: &Ports) -> Result<(), Refusal> {
        if self.open.checked.overlaps(ports) || self.open.unchecked.overlaps(ports) {
            return Ok(());
        }
        let mut unexplained = ports.clone();
        let mut reason = &self.otherwise;
        let mut quiet = true;
        for (refused, refusal) in &self.refused {
            if refused.overlaps(ports) {
                unexplained = unexplained.minus(refused);
                reason = &refusal.reason;
                quiet &= refusal.quiet;
            }
        }
        if !unexplained.is_empty() {
            return Err(self.otherwise.clone().into());
        }
        let reason = reason.clone();
        Err(Refusal { reason, quiet })
    }
}

/// Builds a [`Decision`] step by step. The first step that names a port decides it.
#[derive(Default)]
pub(super) struct FirstMatch {
    decided: Ports,
    open: OpenPorts,
    refused: Vec<(Ports, Refusal)>,
}

impl FirstMatch {
    pub fn allow(&mut self, ports: &Ports, access: Access) {
        let ports = self.take(ports);
        match access {
            Access::Open => self.open.unchecked.add(&ports),
            Access::Checked => self.open.checked.add(&ports),
        }
    }

    pub fn refuse(&mut self, ports: &Ports, refusal: impl Into<Refusal>) {
        let ports = self.take(ports);
        if !ports.is_empty() {
            self.refused.push((ports, refusal.into()));
        }
    }

    /// Refuses `ports` because of deny rules: quietly, except for those in `loud`.
    pub fn deny(&mut self, ports: &Ports, reason: Reason, loud: &Ports) {
        self.refuse(&ports.intersection(loud), reason.clone());
        self.refuse(
            ports,
            Refusal {
                reason,
                quiet: true,
            },
        );
    }

    pub fn otherwise(self, reason: Reason) -> Decision {
        Decision {
            open: self.open,
            refused: self.refused,
            otherwise: reason,
        }
    }

    fn take(&mut self, ports: &Ports) -> Ports {
        let undecided = ports.minus(&self.decided);
        self.decided.add(&undecided);
        undecided
    }
}

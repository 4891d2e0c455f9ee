//! What a prepared jail would enforce, for `--preflight-only`, `fence doctor` and the closing lines.

use std::fmt::Write;

use anyhow::Result;
use fence_core::policy::RouteSummary;
use fence_core::printable::printable;
use fence_core::receipt::Limit;
use fence_core::warning::Warning;
use fence_wire::helper::KeptSets;
use fence_wire::outcome::Outcome;

use super::prepare::Prepared;
use super::socket_gaps;
use crate::report::Writable;

impl Prepared {
    pub fn writable(&self) -> Writable {
        Writable::under(&self.installed.session.loaded)
    }

    pub fn limits(&self) -> &[Limit] {
        &self.limits
    }

    /// What a run would say about host sockets that are open to its job.
    pub fn kept_sets(&self) -> Outcome<KeptSets> {
        self.job.fenced.kept.clone()
    }

    pub fn socket_warnings(&self) -> Vec<Warning> {
        socket_gaps::warnings(&self.limits)
    }

    /// The network rules and the file rules, a line for each.
    pub fn describe(&self) -> Result<String> {
        let policy = self.installed.session.policy();
        let proxy = &self.job.rewriter.relays.proxy;
        let mut text = String::from("Network:\n");
        let allowed = policy.allow_rules();
        if allowed.is_empty() {
            text.push_str("  nothing is allowed\n");
        }
        if !policy.listen().is_empty() {
            writeln!(text, "  {:9} {}", "listen", policy.listen())?;
        }
        for rule in allowed {
            writeln!(text, "  {:9} {rule}", "allow")?;
        }
        for rule in policy.deny_rules() {
            writeln!(text, "  {:9} {rule}", "deny")?;
        }
        for route in RouteSummary::all(policy.routes()) {
            writeln!(text, "  {:9} {}", "route", route.text)?;
        }
        if proxy.strict {
            text.push_str("  only through fence's proxy\n");
        }
        let mut upstreams = Vec::from_iter(proxy.upstreams.iter().map(|via| &via.at));
        upstreams.dedup();
        for upstream in upstreams {
            writeln!(text, "  {:9} {upstream}", "chain to")?;
        }
        text.push_str("Files:\n");
        for line in self.file_rules.lines() {
            writeln!(text, "  {}", printable(line))?;
        }
        Ok(text)
    }
}

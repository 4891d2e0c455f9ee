//! Why a denial happened, and what would allow it.

use super::model::Denial;
use crate::net::Protocol;
use crate::policy::{PolicySummary, Rule, Target};
use crate::reason::Reason;

impl Denial {
    /// Fills in `why` and `fix`.
    pub fn explain(&mut self, policy: &PolicySummary) {
        self.why = self.reason.why();
        let route = (self.missing_rule()).and_then(|rule| policy.route_to(&rule.target));
        if let Some(route) = route {
            self.fix = Some(route.advice());
            return;
        }
        self.fix = fix(self).map(|fix| match policy.locked && fix.starts_with("--") {
            true => format!("ask the owner of the locked managed policy to add what {fix} would"),
            false => fix,
        });
    }
}

fn fix(denial: &Denial) -> Option<String> {
    let (port, protocol) = (denial.port, denial.protocol);
    let remove_deny_rule =
        |rule: Rule| format!("remove the deny rule (see: fence check {})", quoted(&rule));
    if let Some(rule) = denial.missing_rule() {
        return Some(flag(&rule, &denial.reason));
    }
    match denial.reason {
        Reason::NameMismatch => denial.rule().map(|rule| match rule.target {
            Target::Network(_) => flag(&rule, &denial.reason),
            _ => format!("{}, and connect by that name", flag(&rule, &denial.reason)),
        }),
        Reason::HostService => Some("--allow localhost:PORT".to_owned()),
        Reason::Denied => denial.rule().map(remove_deny_rule),
        Reason::DeniedAddress => Some(match denial.address {
            Some(address) => {
                remove_deny_rule(Rule::new(Target::Network(address.into()), denial.ports()))
            }
            None => "remove the deny_addresses rule (see: fence check)".to_owned(),
        }),
        Reason::UnsafeAddress if denial.address.is_some_and(|address| address.is_loopback()) => {
            Some("--allow localhost:PORT".to_owned())
        }
        Reason::UnsafeAddress => {
            Some("connect by address, with --allow-address or --allow localhost:PORT".to_owned())
        }
        Reason::RequestNotListed => Some("add it to the secret's `requests`".to_owned()),
        Reason::RepoNotListed => Some("--repo with its URL".to_owned()),
        Reason::FetchOnly | Reason::BranchNotListed => {
            Some("add the branch to the repository's `push`".to_owned())
        }
        Reason::Inbound => port.map(|port| format!("--listen {port}")),
        Reason::NotProxied if protocol == Some(Protocol::Udp) => {
            Some("run without --proxy, which carries no UDP".to_owned())
        }
        Reason::NotProxied => Some(
            "have the program use $HTTPS_PROXY or $ALL_PROXY, or run without --proxy".to_owned(),
        ),
        Reason::UpstreamProxy => Some(
            "have the program use $HTTPS_PROXY, which leads there by way of the list".to_owned(),
        ),
        _ => None,
    }
}

/// The flag that adds `rule`, as it is typed in a shell.
fn flag(rule: &Rule, reason: &Reason) -> String {
    let option = match reason {
        _ if matches!(rule.target, Target::Network(_)) => {
            return format!("--allow-address {}", quoted(rule));
        }
        _ if !rule.check_name => "check_name: false",
        Reason::PrivateAddress => "private: true",
        _ => return format!("--allow {rule}"),
    };
    let ports = (rule.ports.as_ref()).map_or(String::new(), |ports| format!(", ports: [{ports}]"));
    format!("--allow '{{ host: {}{ports}, {option} }}'", rule.target)
}

/// A shell would take the brackets of an IPv6 address for a pattern.
fn quoted(rule: &Rule) -> String {
    match rule.to_string() {
        text if text.starts_with('[') => format!("'{text}'"),
        text => text,
    }
}

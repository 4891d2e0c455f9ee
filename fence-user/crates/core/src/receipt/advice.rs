//! Why a denial happened, and what would allow it.

use super::denial::Denial;
use crate::net::Protocol;
use crate::policy::{ADD_PULL_REQUESTS, PolicySummary, Rule, Selector, Target};
use crate::reason::Reason;

/// What would allow a denied attempt.
enum Fix {
    /// A flag that widens the list, which a locked managed policy would refuse.
    Flag(String),
    /// Something else that the user can do.
    Step(String),
}

impl Denial {
    /// Fills in `why` and `fix`.
    pub fn explain(&mut self, policy: &PolicySummary) {
        self.why = self.attempt.reason.why();
        if let Some(rule) = self.missing_rule()
            && let Some(advice) = policy.route_advice(&rule.target)
        {
            self.fix = Some(advice);
            return;
        }
        if self.attempt.reason == Reason::UnsafeAddress
            && self
                .rule()
                .is_some_and(|rule| policy.route_to(&rule.target).is_some())
        {
            self.fix = Some(
                "if the server is on this machine, give the route's URL as http://localhost:PORT"
                    .into(),
            );
            return;
        }
        // Where origins have their own lists, a flag would allow it to all of them.
        let selector = self.origin.as_ref().and_then(Selector::lasting);
        if let (Some(selector), Some(rule)) = (selector, self.missing_rule())
            && !policy.origins.is_empty()
            && !policy.locked
        {
            self.fix = Some(format!("add {rule} for {selector} under `origins`"));
            return;
        }
        self.fix = fix(self).map(|fix| match fix {
            Fix::Flag(flag) if policy.locked => {
                format!("ask the owner of the locked managed policy to add what {flag} would")
            }
            Fix::Flag(text) | Fix::Step(text) => text,
        });
    }
}

fn fix(denial: &Denial) -> Option<Fix> {
    if let Some(rule) = denial.missing_rule() {
        return Some(Fix::Flag(flag(&rule, &denial.attempt.reason)));
    }
    let step = |text: &str| Fix::Step(text.into());
    Some(match denial.attempt.reason {
        Reason::NameMismatch => {
            let rule = denial.rule()?;
            let flag = flag(&rule, &denial.attempt.reason);
            match rule.target {
                Target::Network(_) => Fix::Flag(flag),
                _ => Fix::Flag(format!("{flag}, and connect by that name")),
            }
        }
        Reason::HostService => Fix::Flag("--allow localhost:PORT".into()),
        Reason::OtherJob => step("give this job's own server another port"),
        Reason::Declined => Fix::Flag(format!("--allow {}", denial.rule()?)),
        Reason::Denied => remove_deny_rule(&denial.rule()?),
        Reason::DeniedAddress => match denial.attempt.address {
            Some(address) => {
                remove_deny_rule(&Rule::new(Target::Network(address.into()), denial.ports()))
            }
            None => step("remove the deny_addresses rule (see: fence check)"),
        },
        Reason::UnsafeAddress
            if denial
                .attempt
                .address
                .is_some_and(|address| address.is_loopback()) =>
        {
            Fix::Flag("--allow localhost:PORT".into())
        }
        Reason::UnsafeAddress => {
            step("connect by address, with --allow-address or --allow localhost:PORT")
        }
        Reason::RequestNotListed => step("add it to the secret's `requests`"),
        Reason::RepoNotListed => Fix::Flag("--repo with its URL".into()),
        Reason::FetchOnly | Reason::BranchNotListed => {
            step("add the branch to the repository's `push`")
        }
        Reason::OuterFence => step("have root add it to the list of that `fence attach`"),
        Reason::PushTooLong => step("push fewer refs at a time"),
        Reason::PullRequestsOff => step(ADD_PULL_REQUESTS),
        Reason::Inbound => Fix::Flag(format!("--listen {}", denial.attempt.port?)),
        Reason::NotProxied if denial.attempt.protocol == Some(Protocol::Udp) => {
            step("run without --proxy, which carries no UDP")
        }
        Reason::NotProxied => {
            step("have the program use $HTTPS_PROXY or $ALL_PROXY, or run without --proxy")
        }
        Reason::UpstreamProxy => {
            step("have the program use $HTTPS_PROXY, which leads there by way of the list")
        }
        _ => return None,
    })
}

fn remove_deny_rule(rule: &Rule) -> Fix {
    let rule = quoted(rule);
    Fix::Step(format!("remove the deny rule (see: fence check {rule})"))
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
    let ports = match &rule.ports {
        Some(ports) => format!(", ports: [{ports}]"),
        None => String::new(),
    };
    format!("--allow '{{ host: {}{ports}, {option} }}'", rule.target)
}

/// A shell would take the brackets of an IPv6 address for a pattern.
fn quoted(rule: &Rule) -> String {
    match rule.to_string() {
        text if text.starts_with('[') => format!("'{text}'"),
        text => text,
    }
}

//! Loads the policy of `fence attach`, and says which parts of it an attachment cannot enforce.

use anyhow::{Result, ensure};
use fence_core::firewall::check_origins;
use fence_core::policy::{self, Context, FileMode, Loaded, Policy, Request};

pub fn load(request: &Request, context: &Context) -> Result<Loaded> {
    let mut loaded = policy::load(request, context)?;
    ensure_enforceable(&loaded.policy, &mut loaded.warnings)?;
    check_origins(&loaded.policy)?;
    Ok(loaded)
}

/// Fails for a rule that restricts, and warns of one that only opens.
fn ensure_enforceable(policy: &Policy, warnings: &mut Vec<String>) -> Result<()> {
    let files = policy.files();
    ensure!(
        files.mode == FileMode::Host
            && files.read_only.is_empty()
            && files.hide.is_empty()
            && !files.patterns.iter().any(|rule| rule.access.restricts())
            && policy.hidden_env().is_empty()
            && !policy.proxy(),
        "this policy has file rules, hides variables or asks for the proxy, which only `fence run` can give: remove them (`fence check` shows where they come from), or use `fence run`"
    );
    ensure!(
        policy.routes().is_empty(),
        "this policy has `secrets` or `repos`, which only `fence run` can give: remove them (`fence check` shows where they come from), or use `fence run`"
    );
    let run_only = [
        (
            "upstream_proxy",
            policy.upstream_proxy().is_some(),
            "has a proxy to chain to it",
        ),
        (
            "listen",
            !policy.listen().is_empty(),
            "refuses clients from the network",
        ),
        (
            "allow_sockets",
            policy.all_sockets() || !policy.sockets().is_empty(),
            "closes the host's Unix sockets",
        ),
        ("nested", policy.nested(), "restricts namespaces"),
    ];
    for (key, is_set, why) in run_only {
        if is_set {
            warnings.push(format!("ignoring `{key}`: only `fence run` {why}"));
        }
    }
    Ok(())
}

//! Which parts of a policy `fence attach` cannot enforce.

use anyhow::{Result, ensure};
use fence_core::policy::{FileMode, Policy};
use fence_core::warning::Warning;

/// Fails for a rule that restricts, and warns of one that only opens.
pub fn ensure_enforceable(policy: &Policy, warnings: &mut Vec<Warning>) -> Result<()> {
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
            warnings.push(Warning::SetUp(format!(
                "ignoring `{key}`: only `fence run` {why}"
            )));
        }
    }
    Ok(())
}

//! Questions to the user, on the terminal.

use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};

pub fn may_widen_run() -> Result<bool> {
    ensure!(
        io::stdin().is_terminal(),
        "this would widen the policy, and there is no terminal to ask on: pass --yes"
    );
    is_answered_yes("Widen this run?")
}

pub fn may_trust() -> Result<bool> {
    ensure!(
        io::stdin().is_terminal(),
        "there is no terminal to ask on; pass --yes to trust what is shown"
    );
    is_answered_yes("Trust it?")
}

fn is_answered_yes(question: &str) -> Result<bool> {
    eprint!("{question} [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

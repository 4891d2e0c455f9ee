//! Landlock and seccomp, which a process in the jail applies to itself: the command's process under
//! `fence run`, and init under `fence start`. The mount server applies only the seccomp filter.

mod landlock;
pub mod seccomp;

use anyhow::{Context, Result};
use fence_wire::jail::restrictions::Restrictions;

pub fn enforce(restrictions: &Restrictions) -> Result<()> {
    landlock::enforce(&restrictions.landlock).context("cannot apply the Landlock rules")?;
    seccomp::enforce(restrictions.mounting).context("cannot apply the seccomp filter")
}

//! `fence demo`.

use std::os::unix::process::CommandExt;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use fence_sys::program;
use nix::unistd::Uid;

use crate::os::identity::TargetUser;
use crate::session::ensure_not_fenced;
use crate::{demo, terminal};

/// Fence a command in a private network, and show what got through
///
/// It needs no internet and sends nothing off this host, so it doubles as a self-test.
#[derive(clap::Args)]
pub struct Args {
    /// Act as the demo's fenced command, and fetch these
    #[arg(long, hide = true)]
    fetch: Vec<String>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    if !args.fetch.is_empty() {
        if let Some(user) = TargetUser::find(None)? {
            user.assume()?;
        }
        demo::client::fetch(&args.fetch);
        return Ok(ExitCode::SUCCESS);
    }
    ensure_not_fenced()?;
    if Uid::effective().is_root() {
        return demo::show().map(|()| ExitCode::SUCCESS);
    }
    // A private network needs root, and the helper has no request for creating one.
    let program = std::env::current_exe().context("cannot find fence's own program")?;
    let found = program::find("sudo").context("the demo needs root")?;
    let sudo = || {
        let mut sudo = program::command_at(&found);
        if !terminal::is_in_foreground() {
            sudo.arg("-n");
        }
        sudo
    };
    let may = sudo()
        .args(["-l", "--"])
        .arg(&program)
        .arg("demo")
        .stdout(std::process::Stdio::null())
        .status();
    if !may.is_ok_and(|status| status.success()) {
        bail!(
            "the demo makes a private network, which takes root: run it as root, or as a user who may use sudo"
        );
    }
    Err(sudo().arg("--").arg(&program).arg("demo").exec()).context("cannot run sudo")
}

//! `fence attach` and `fence detach`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::live_run::no_such_run;
use super::run::{Closing, FenceArgs};
use crate::os::identity::ensure_real_root;
use crate::session::attach::target::{Selection, Target};
use crate::session::client::Client;
use crate::session::control::RunKind;
use crate::session::{self, Afterwards};

/// Fence running services and containers, or the whole host (root only)
///
/// --cgroup, --unit and --pid can be repeated, under one policy and one receipt. Only outbound traffic is filtered, and
/// open connections are left alone. SIGUSR1 writes the receipt so far. SIGTERM or Ctrl-C detaches. After SIGKILL the
/// targets stay fenced until `fence detach` or the next attach. The exit status is 125 if they all disappear.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true).multiple(true))]
pub struct Args {
    /// A cgroup v2 directory, or a cgroup path as shown in /proc/PID/cgroup
    #[arg(long, value_name = "PATH", group = "target")]
    cgroup: Vec<PathBuf>,

    /// A systemd unit. A service stays covered when it restarts
    #[arg(long, value_name = "NAME", group = "target")]
    unit: Vec<String>,

    /// The cgroup of this process, such as a container's init process
    #[arg(long, group = "target")]
    pid: Vec<i32>,

    /// Every process of this machine, present and future, except fence itself
    #[arg(long, group = "target", conflicts_with_all = ["cgroup", "unit", "pid"])]
    host: bool,

    /// With --host, leave out this unit, or the cgroup at this path
    #[arg(long, value_name = "UNIT|PATH", conflicts_with_all = ["cgroup", "unit", "pid"])]
    except: Vec<String>,

    /// Leave the targets fenced when fence ends, until `fence detach` or the next attach
    #[arg(long, conflicts_with = "audit")]
    no_detach: bool,

    #[command(flatten)]
    fence: FenceArgs,
}

/// Remove an attached fence from its target (root only)
#[derive(clap::Args)]
pub struct DetachArgs {
    /// A run's id from `fence ps`, or a prefix of one
    run: String,
}

pub fn attach(args: Args) -> Result<ExitCode> {
    let selection = if args.host {
        let except = args.except.into_iter().map(Target::unit_or_path).collect();
        Selection::Host { except }
    } else {
        let cgroups = args.cgroup.into_iter().map(Target::Cgroup);
        let units = args.unit.into_iter().map(Target::Unit);
        let processes = args.pid.into_iter().map(Target::Process);
        Selection::Targets(cgroups.chain(units).chain(processes).collect())
    };
    let afterwards = if args.no_detach {
        Afterwards::StayFenced
    } else {
        Afterwards::Detach
    };
    let options = args.fence.into_options();
    let closing = Closing {
        quiet: options.record.quiet,
        fail_on_deny: false,
    };
    let outcome = session::attach(&selection, options, afterwards, None)?;
    Ok(closing.conclude(&outcome))
}

pub fn detach(args: DetachArgs) -> Result<ExitCode> {
    const PATIENCE: Duration = Duration::from_secs(10);
    ensure_real_root("`fence detach`")?;
    let live = Client::all()?;
    let ids = live.iter().map(|run| run.id.clone()).chain(
        fence_helper::attachments()
            .into_iter()
            .map(|attached| attached.id),
    );
    let id = crate::run_id::by_prefix(&args.run, ids)?.ok_or_else(|| no_such_run(&args.run))?;
    if let Some(run) = live.iter().find(|run| run.id == id) {
        ensure!(
            run.describe()?.kind == RunKind::Attachment,
            "{id} is not attached: it was started by `fence run` or `fence start`, and its fence stays until it ends"
        );
        kill(Pid::from_raw(run.pid), Signal::SIGTERM)?;
    }
    // A helper takes a moment to notice that its supervisor has gone.
    let deadline = Instant::now() + PATIENCE;
    while !fence_helper::detach(&id)? {
        ensure!(
            Instant::now() < deadline,
            "{id} is still attached: is its supervisor stopped?"
        );
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(ExitCode::SUCCESS)
}

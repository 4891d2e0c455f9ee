//! `fence attach` and `fence detach`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fence_core::printable::printable;
use fence_sys::{cgroup, log_file};
use fence_wire::RunId;
use fence_wire::helper::Particulars;
use nix::unistd::Uid;

use super::live_run::no_such_run;
use super::run::{Closing, FenceArgs};
use crate::os::identity::ensure_real_root;
use crate::os::streams::warn;
use crate::record::append_detached;
use crate::run_id::by_prefix;
use crate::session::attach::metrics::{self, Stage};
use crate::session::attach::target::{Selection, Target};
use crate::session::client::Client;
use crate::session::control::{RunName, requester};
use crate::session::{self, Afterwards, AttachOptions};

/// Fence running services and containers, or the whole host (root only)
///
/// --cgroup, --unit and --pid can be repeated, under one policy and one receipt. Only outbound traffic is filtered, and
/// an open connection that no rule could cover is ended. SIGUSR1 writes the receipt so far. SIGTERM or Ctrl-C detaches. After SIGKILL the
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

    /// A name to use in place of the id, which changes at each start
    #[arg(long)]
    name: Option<RunName>,

    /// Keep this file up to date for Prometheus's textfile collector
    #[arg(long, value_name = "FILE")]
    metrics: Option<PathBuf>,

    #[command(flatten)]
    fence: FenceArgs,
}

/// Remove an attached fence from its target (root only)
#[derive(clap::Args)]
pub struct DetachArgs {
    /// The run's name, its id from `fence ps`, or the start of its id
    pub run: String,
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
    let asked = AttachOptions {
        selection,
        afterwards,
        name: args.name,
        metrics: args.metrics.map(std::path::absolute).transpose()?,
        ci_job: None,
    };
    let outcome = session::attach(asked, options)?;
    Ok(closing.conclude(&outcome))
}

pub fn detach(args: DetachArgs) -> Result<ExitCode> {
    const PATIENCE: Duration = Duration::from_secs(10);
    ensure_real_root("`fence detach`")?;
    let live = Client::find(&args.run);
    let attachments = fence_helper::attachments();
    let named = attachments.iter().find(|it| it.is_called(&args.run));
    let id = match (named, &live) {
        (Some(named), _) => named.id.clone(),
        (None, _) => {
            let running = live.iter().flatten().map(|run| run.id.clone());
            let ids = running.chain(attachments.iter().map(|it| it.id.clone()));
            by_prefix(&args.run, ids)?.ok_or_else(|| no_such_run(&args.run))?
        }
    };
    let live = live.ok().flatten().filter(|run| run.id == id);
    if let Some(run) = &live {
        let service = service_of(run.pid);
        run.detach()?;
        if let Some(service) = service {
            warn(&format!(
                "{service} ran this fence, and may attach it again; to prevent that, run `systemctl stop {service}` first"
            ));
        }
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
    // A run that was still going has done this itself.
    if let Some(left) = attachments
        .iter()
        .find(|it| it.id == id)
        .filter(|_| live.is_none())
    {
        record_detaching(&id, &left.particulars);
    }
    Ok(ExitCode::SUCCESS)
}

/// The systemd service that process `pid` is in, unless this process is in it too.
fn service_of(pid: i32) -> Option<String> {
    let theirs = cgroup::of_process(Some(pid)).ok()?;
    let is_another = theirs != cgroup::of_process(None).ok()?;
    let unit = theirs.file_name()?.to_str()?;
    (is_another && unit.ends_with(".service")).then(|| printable(unit).into())
}

fn record_detaching(id: &RunId, particulars: &Particulars) {
    let by = requester(std::process::id(), Uid::current().as_raw());
    let files = Vec::from_iter(particulars.events_files.iter().map(PathBuf::from));
    for problem in append_detached(id, &files, Some(by)) {
        warn(&problem);
    }
    let text = metrics::render(particulars.name.as_deref(), Stage::Detached, None);
    if let Some(path) = &particulars.metrics_file
        && let Err(error) = log_file::replace(path.as_ref(), &text)
    {
        warn(&format!("cannot write {}: {error:#}", path.display()));
    }
}

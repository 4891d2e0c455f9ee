//! `fence attach`: the same programs and resolver, on a cgroup that something else runs.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use nix::sched::{CloneFlags, setns};
use nix::sys::signal::Signal;

use super::common::{Options, Outcome, ensure_not_fenced, raise_file_limit, warn};
use super::control::{self, Listing};
use super::fence::{Fence, Rules, run_tasks};
use super::gate::Bars;
use super::job::Signals;
use super::limits;
use super::reload::Source;
use crate::cgroup::{self, Hierarchy};
use crate::dns::{HostFiles, Stub};
use crate::helper::{Helper, Reply, Request};
use crate::identity::{Identity, ensure_real_root};
use crate::kernel::{self, Tables};
use crate::policy::{Context, FileMode, Policy};
use crate::receipt::{CommandLine, Dns, Exit, Recorder, RunId, Start};

/// The kernel sends no word when a cgroup is removed.
const PRESENCE_CHECK: Duration = Duration::from_millis(500);

pub enum Target {
    Cgroup(PathBuf),
    Unit(String),
    Process(i32),
}

/// Fences `target` until a signal says to stop, or its cgroup disappears.
pub fn attach(target: &Target, options: Options) -> Result<Outcome> {
    ensure_not_fenced()?;
    ensure_real_root("`fence attach`")?;
    let folder = target.folder()?;
    let context = Context::current()?;
    let loaded = options.load(&context)?;
    ensure_enforceable(&loaded.policy)?;
    if loaded.policy.upstream_proxy().is_some() {
        warn("ignoring `upstream_proxy`: only `fence run` has a proxy to chain to it");
    }
    let (id, subject) = (RunId::new(), folder.to_string_lossy().into_owned());

    // `fence ps` looks in this network namespace. The resolver belongs in the target's.
    let mut listing = Listing::new(&id, options.audit, subject.clone(), folder.clone())?;
    listing.attached = true;
    let root = enter_network(target, &folder)?;
    let files = HostFiles::under(&root).freeze();
    let helper = Helper::fork(Identity::current()?)?;
    Signals::block()?;
    raise_file_limit();

    let switches = kernel::Options {
        audit: options.audit,
        verbose: options.verbose,
        judge_unix_sockets: false,
    };
    helper.send(
        &Request::Load {
            id: id.to_string(),
            options: switches,
            cgroup: folder.clone().into(),
        },
        &[],
    )?;
    let (Reply::Loaded(_), maps) = helper.receive()? else {
        bail!("the helper answered out of turn")
    };
    let (tables, ring) = Tables::open(maps)?;
    let mut stub = Stub::bind()?;
    let rules = Rules::install(
        loaded.policy.clone(),
        options.audit,
        tables,
        &stub,
        &files,
        Bars::default(),
    )?;

    let bypass = bypass(&root, &files);
    let limits = limits::of_attachment(&loaded.policy, options.audit, bypass);
    limits
        .iter()
        .filter(|limit| limit.id == "resolver_bypass")
        .for_each(|limit| warn(&limit.text));
    let start = Start {
        attached_to: Some(subject.clone()),
        dns: if bypass.is_some() {
            Dns::Partial
        } else {
            Dns::Fenced
        },
        ..options.start(&id, CommandLine::new([""; 0], false), &loaded, limits)
    };
    let recorder = Recorder::start(start, options.open_outputs(&id, &context, &loaded)?)?;
    let source = Source::new(options.request, context, &loaded);
    let fence = Fence::new(rules, ring, recorder, files, helper.watch()?);
    fence.peek(|log| {
        cgroup::processes(&folder)
            .into_iter()
            .for_each(|pid| drop(log.processes.adopt(pid as u32)))
    });

    let ending = run_tasks(async {
        let identity = folder.metadata()?.ino();
        helper.send(&Request::Attach, &[])?;
        while !matches!(helper.receive()?.0, Reply::Attached) {}
        fence.serve(&mut stub)?;
        control::serve(listing, &fence, source)?;
        fence.record(|log| {
            log.recorder.notice(&format!(
                "attached to {subject} as run {id}; SIGTERM or Ctrl-C detaches"
            ))
        });
        wait(&folder, identity).await
    });
    let ending = ending.and(helper.finish());
    let exit = Exit::Code(if ending.is_ok() {
        0
    } else {
        crate::cli::FAILURE
    });
    let (mut finished, denied) = fence.finish(exit)?;
    finished
        .problems
        .extend(ending.err().map(|error| format!("{error:#}")));
    Ok(Outcome {
        exit,
        finished,
        denied,
    })
}

async fn wait(folder: &Path, identity: u64) -> Result<()> {
    let signals = Signals::watch()?;
    let hangups_ignored = crate::sys::signal::Inheritance::current().ignores(libc::SIGHUP);
    loop {
        match tokio::time::timeout(PRESENCE_CHECK, signals.next()).await {
            Ok(Ok(Signal::SIGHUP)) if hangups_ignored => {}
            Ok(Ok(Signal::SIGTERM | Signal::SIGINT | Signal::SIGHUP | Signal::SIGQUIT)) => {
                return Ok(());
            }
            Ok(other) => drop(other?),
            Err(_) => ensure!(
                folder.metadata().is_ok_and(|now| now.ino() == identity),
                "the cgroup {} has disappeared. If its service was restarted, it is no longer fenced: attach again",
                folder.display()
            ),
        }
    }
}

impl Target {
    fn folder(&self) -> Result<PathBuf> {
        let hierarchy = Hierarchy::find()?;
        let folder = match self {
            Self::Cgroup(path) if path.join("cgroup.controllers").exists() => path.clone(),
            Self::Cgroup(name) => hierarchy
                .mount_point
                .join(name.strip_prefix("/").unwrap_or(name)),
            Self::Unit(unit) => unit_folder(&hierarchy, unit)?,
            Self::Process(pid) => hierarchy.folder(
                &cgroup::of_process(Some(*pid))
                    .with_context(|| format!("there is no process {pid}"))?,
            ),
        };
        let found = folder
            .canonicalize()
            .ok()
            .filter(|folder| folder.join("cgroup.controllers").exists());
        let folder = found.with_context(|| {
            format!(
                "{} is not a cgroup of the v2 hierarchy: see `systemd-cgls`",
                folder.display()
            )
        })?;
        ensure!(
            folder != hierarchy.mount_point && folder.join("cgroup.type").exists(),
            "that is the root cgroup, which holds the whole system: name a service's or a container's own"
        );
        ensure!(
            !cgroup::processes(&folder).contains(&nix::unistd::getpid().as_raw()),
            "fence itself is in {}, and would fence its own resolver: start it from outside that cgroup, or use `fence run`",
            folder.display()
        );
        Ok(folder)
    }
}

/// Asks systemd, or where it cannot be asked, looks for a cgroup with the unit's name.
fn unit_folder(hierarchy: &Hierarchy, unit: &str) -> Result<PathBuf> {
    let asked = Command::new("systemctl")
        .args(["show", "--property=ControlGroup", "--value", "--", unit])
        .output();
    let name = asked
        .ok()
        .and_then(|output| String::from_utf8(output.stdout).ok())
        .unwrap_or_default();
    if name.starts_with('/') {
        return Ok(hierarchy.folder(Path::new(name.trim_end())));
    }
    let is_unit =
        |folder: &PathBuf| folder.ends_with(unit) || folder.ends_with(format!("{unit}.service"));
    let found: Vec<_> = cgroup::subtree(&hierarchy.mount_point)
        .into_iter()
        .filter(is_unit)
        .collect();
    match <[_; 1]>::try_from(found) {
        Ok([folder]) => Ok(folder),
        Err(found) if found.is_empty() => {
            bail!("the unit {unit} is not running: see `systemctl status {unit}`")
        }
        Err(_) => bail!("several cgroups are named after {unit}: choose one with --cgroup"),
    }
}

/// Joins the target's network namespace if it has its own, and returns the root of the files that
/// its lookups go by.
fn enter_network(target: &Target, folder: &Path) -> Result<PathBuf> {
    let namespace = |process: &str| {
        fs::metadata(format!("/proc/{process}/ns/net"))
            .ok()
            .map(|file| file.ino())
    };
    let members = cgroup::processes(folder);
    let chosen = if let Target::Process(pid) = target {
        Some(*pid)
    } else {
        members.iter().min().copied()
    };
    let Some(pid) = chosen else {
        return Ok("/".into());
    };
    let theirs = namespace(&pid.to_string());
    if members
        .iter()
        .filter_map(|member| namespace(&member.to_string()))
        .any(|other| Some(other) != theirs)
    {
        warn(&format!(
            "the cgroup spans several network namespaces, and lookups will work only in that of process {pid}"
        ));
    }
    if theirs != namespace("self") {
        setns(
            File::open(format!("/proc/{pid}/ns/net"))?,
            CloneFlags::CLONE_NEWNET,
        )
        .context("cannot enter the target's network namespace")?;
    }
    // Held open for the life of this process, since the one chosen may exit.
    let root = std::os::fd::IntoRawFd::into_raw_fd(File::open(format!("/proc/{pid}/root"))?);
    Ok(format!("/proc/self/fd/{root}").into())
}

/// The daemon, if any, that the target's C library would ask instead of sending a query.
fn bypass(root: &Path, files: &HostFiles) -> Option<&'static str> {
    let nsswitch = files.read("nsswitch.conf");
    let hosts = nsswitch
        .lines()
        .find(|line| line.trim_start().starts_with("hosts:"))
        .unwrap_or_default();
    if hosts.split_whitespace().any(|word| word == "resolve")
        && root.join("run/systemd/resolve/io.systemd.Resolve").exists()
    {
        return Some("systemd-resolved");
    }
    root.join("run/nscd/socket").exists().then_some("nscd")
}

fn ensure_enforceable(policy: &Policy) -> Result<()> {
    let files = policy.files();
    ensure!(
        files.mode == FileMode::Host
            && files.read_only.is_empty()
            && files.hide.is_empty()
            && !policy.proxy(),
        "this policy has file rules or asks for the proxy, which only `fence run` can give: remove them (`fence check` shows where they come from), or use `fence run`"
    );
    Ok(())
}

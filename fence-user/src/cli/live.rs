//! `fence ps` and `fence reload`.

use std::fmt::Write;
use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail, ensure};
use fence_core::printable::printable;
use fence_sys::cgroup;
use nix::unistd::User;

use crate::os::streams::{print, warn};
use crate::policy_files::current_context;
use crate::record::StoredRuns;
use crate::session::attach::target::describe;
use crate::session::client::Client;
use crate::session::control::{Description, Reply, Request};

/// Read a running fence's policy files again
///
/// New hosts work at once, and open connections to removed ones end. If the new policy allows more,
/// fence shows the change and asks first. If a file has an error, the policy stays as it was.
#[derive(clap::Args)]
pub struct ReloadArgs {
    /// The run's name, its id from `fence ps`, or the start of its id
    run: String,

    /// Do not ask for confirmation
    #[arg(short, long)]
    yes: bool,
}

pub fn ps() -> Result<ExitCode> {
    let mut table = String::new();
    let mut row = |id: &str, pid: &str, user: &str, mode: &str, subject: &str| {
        writeln!(
            table,
            "{id:26} {pid:>7} {user:10} {mode:8} {}",
            printable(subject)
        )
    };
    row("RUN", "PID", "USER", "MODE", "COMMAND")?;
    let live = Client::all()?;
    for run in &live {
        let user = User::from_uid(run.uid)?.map_or_else(|| run.uid.to_string(), |user| user.name);
        let (mode, subject) = match run.ask(&Request::Describe) {
            Ok(Reply::Run(Description {
                audit,
                attached,
                subject,
            })) => (
                if audit { "audit" } else { "enforce" },
                if attached {
                    format!("attached to {subject}")
                } else {
                    subject
                },
            ),
            _ => ("-", "(stopped, or not answering)".into()),
        };
        row(
            &run.id.to_string(),
            &run.pid.to_string(),
            &user,
            mode,
            &subject,
        )?;
    }
    for left in fence_helper::attachments()
        .iter()
        .filter(|left| live.iter().all(|run| run.id != left.id))
    {
        let subject = format!(
            "attached to {} until `fence detach`",
            describe(&left.coverage)
        );
        row(&left.id.to_string(), "-", "root", "killed", &subject)?;
    }
    print(&table)?;
    for file in fence_helper::unreadable_states() {
        warn(&format!(
            "cannot read {}, and that run's programs may still be attached: end it with the release of fence that started it, or reboot",
            file.display()
        ));
    }
    Ok(ExitCode::SUCCESS)
}

pub fn reload(args: ReloadArgs) -> Result<ExitCode> {
    let run = connect(&args.run, "a fenced job cannot ask for a reload")?;
    let reread = run
        .ask(&Request::Reread)
        .context("the policy is unchanged")?;
    let Reply::Changes {
        widened,
        narrowed,
        warnings,
    } = reread
    else {
        bail!("the run answered out of turn")
    };
    warnings
        .iter()
        .for_each(|warning| eprintln!("fence: {warning}"));
    if widened.is_empty() && narrowed.is_empty() {
        print("Nothing has changed.\n")?;
        return Ok(ExitCode::SUCCESS);
    }
    for (heading, changes) in [("Narrows", &narrowed), ("Widens", &widened)] {
        if !changes.is_empty() {
            print(&format!("{heading}:\n  {}\n", changes.join("\n  ")))?;
        }
    }
    if !widened.is_empty() && !args.yes && !confirm()? {
        print("The policy is unchanged.\n")?;
        return Ok(ExitCode::FAILURE);
    }
    run.ask(&Request::Apply)?;
    print(&format!("Reloaded {}.\n", run.id))?;
    Ok(ExitCode::SUCCESS)
}

/// Connects to the run that the user calls `typed`. In a fenced job, fails with `refusal`.
pub fn connect(typed: &str, refusal: &str) -> Result<Client> {
    ensure_outside(refusal)?;
    if let Some(run) = Client::find(typed)? {
        return Ok(run);
    }
    let runs = current_context()?.state_dir().map(|it| StoredRuns::of(&it));
    match runs.map(|runs| runs.find(typed)) {
        Some(Ok(Some(id))) => bail!("run {id} has stopped: `fence report {id}` shows what it did"),
        _ => Err(no_such_run(typed)),
    }
}

pub fn ensure_outside(refusal: &str) -> Result<()> {
    ensure!(
        fence_wire::RunId::of_cgroup(&cgroup::of_process(None)?).is_none(),
        "{refusal}: run this outside the fence"
    );
    Ok(())
}

pub fn no_such_run(typed: &str) -> anyhow::Error {
    anyhow!("there is no run {typed:?}: see `fence ps`, and give the id for another user's run")
}

pub fn confirm() -> Result<bool> {
    ensure!(
        std::io::stdin().is_terminal(),
        "this would widen the policy, and there is no terminal to ask on: pass --yes"
    );
    eprint!("Widen this run? [y/N] ");
    let mut line = String::new();
    std::io::stdin().read_line(&mut line)?;
    Ok(matches!(line.trim().to_lowercase().as_str(), "y" | "yes"))
}

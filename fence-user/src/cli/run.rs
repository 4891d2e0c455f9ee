//! `fence run`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::rc::Rc;
use std::time::Duration;

use fence_core::policy::{FileMode, Request};
use fence_core::receipt::{Exit, LimitId};

use super::doctor::limits_text;
use super::duration;
use super::policy_args::PolicyArgs;
use crate::os::service;
use crate::os::streams::print;
use crate::record::OutputOptions;
use crate::report;
use crate::session::control::RunName;
use crate::session::{OneCommand, Options, Prepared, Purpose, RunEnd, StopRequests, Workload};

/// The exit status when `--fail-on-deny` saw a denial and the command succeeded.
const DENIED: u8 = 123;
/// The exit status after `--timeout`, as for `timeout`.
const TIMED_OUT: u8 = 124;

/// Run a command that can reach only the listed hosts
///
/// With no rules, it has no network. The exit status is the command's own, or 125 when fence fails,
/// 126 when the command cannot be executed, 127 when it is not found, 124 for --timeout, and 123 for
/// --fail-on-deny.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fence run --allow example.com -- curl https://example.com")]
pub struct Args {
    /// The command and its arguments
    #[arg(required_unless_present = "preflight_only", trailing_var_arg = true, value_name = "COMMAND", value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,

    /// A name to use in place of the id
    #[arg(long)]
    name: Option<RunName>,

    /// End the job after this long, such as 90s, 15m or 8h, and exit with 124
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    timeout: Option<Duration>,

    /// Keep the run out of `fence runs`, as `fence demo` does
    #[arg(long, hide = true, requires = "receipt")]
    unlisted: bool,

    /// Work in the copy that this earlier run left. If RUN is a name, the new run takes it. Implies --files copy
    #[arg(long, value_name = "RUN")]
    resume: Option<String>,

    #[command(flatten)]
    jail: JailArgs,
}

/// The flags that `run` and `start` share.
#[derive(clap::Args)]
pub struct JailArgs {
    /// Run the command as this user (root only)
    #[arg(long, value_name = "NAME")]
    user: Option<String>,

    /// Exit with 123 if the command succeeded, but had a denial that is not quiet
    #[arg(long)]
    pub fail_on_deny: bool,

    /// Run this outside the fence for each unlisted name; if it exits with 0, allow the name
    ///
    /// It reads one JSON object with `host`, `command` and `run_id`, and has 60 seconds. It is split
    /// into words as a shell would, but no shell runs it.
    #[arg(long, value_name = "COMMAND", conflicts_with = "audit", value_hint = clap::ValueHint::CommandString)]
    ask: Option<String>,

    /// Record refused writes and Unix sockets in the receipt, for `fence report` and `fence suggest`
    #[arg(long)]
    trace_files: bool,

    /// Build the whole sandbox, print what it would enforce, and run nothing
    #[arg(long)]
    pub preflight_only: bool,

    #[command(flatten)]
    fence: FenceArgs,
}

/// The flags that `run`, `start` and `attach` share.
#[derive(clap::Args)]
pub struct FenceArgs {
    /// Do not enforce host and address rules; record what they would have refused
    ///
    /// A job may then reach every service, so it also gets your credentials for them.
    #[arg(long)]
    audit: bool,

    /// Write the receipt here, as well as under $XDG_STATE_HOME/fence/runs
    #[arg(long, value_name = "FILE")]
    receipt: Option<PathBuf>,

    /// Stream events to this file or pipe, as JSON Lines; `-` is standard output
    #[arg(long, value_name = "FILE")]
    events: Option<PathBuf>,

    /// Add to the --events file, instead of emptying it first
    #[arg(long, requires = "events")]
    append: bool,

    /// Print no denials and no summary
    #[arg(short, long, conflicts_with = "verbose")]
    quiet: bool,

    /// Trace the resolver and the kernel programs on standard error
    #[arg(short, long)]
    verbose: bool,

    #[command(flatten)]
    policy: PolicyArgs,
}

impl FenceArgs {
    pub fn into_options(self) -> Options {
        if self.verbose {
            let tracer = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG);
            tracer
                .with_writer(std::io::stderr)
                .log_internal_errors(false)
                .init();
        }
        let Self {
            audit,
            receipt,
            events,
            append,
            quiet,
            verbose,
            policy,
        } = self;
        Options {
            request: Request {
                audit,
                ..policy.into_request()
            },
            record: OutputOptions {
                receipt,
                events,
                append,
                quiet,
                ..OutputOptions::default()
            },
            verbose,
            ..Options::default()
        }
    }
}

impl JailArgs {
    pub fn into_options(self) -> Options {
        let mut options = Options {
            ask: self.ask,
            user: self.user,
            trace_files: self.trace_files,
            ..self.fence.into_options()
        };
        if service::is_system_unit() {
            // The unit decides its files, with settings such as `ProtectSystem=`.
            options.request.default_file_mode = FileMode::Host;
        }
        options
    }
}

/// Does what `--preflight-only` asks for.
pub fn preflight(options: Options) -> anyhow::Result<ExitCode> {
    let options = Options {
        purpose: Purpose::Preflight,
        ..options
    };
    let prepared = Prepared::new(options, Workload::trial())?;
    let enforced = prepared.describe()?;
    let limits = limits_text(prepared.limits());
    print(&format!(
        "The sandbox was built, and nothing was run.\n{enforced}{limits}"
    ))?;
    Ok(ExitCode::SUCCESS)
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let Args {
        command,
        name,
        timeout,
        unlisted,
        resume,
        jail,
    } = args;
    let preflight_only = jail.preflight_only;
    let fail_on_deny = jail.fail_on_deny;
    let mut options = jail.into_options();
    options.is_unlisted = unlisted;
    // An id starts with its date, so anything else is the name, which passes to this run.
    let earlier_name = resume
        .as_deref()
        .filter(|it| !it.starts_with(|c: char| c.is_ascii_digit()));
    let name = name.or_else(|| earlier_name?.parse().ok());
    if resume.is_some() {
        options.request.file_mode.get_or_insert(FileMode::Copy);
        options.resume = resume;
    }
    if preflight_only {
        return preflight(options);
    }
    let closing = Closing {
        quiet: options.record.quiet,
        fail_on_deny,
    };
    let stop_requests = Rc::<StopRequests>::default();
    let workload = Workload::Command(OneCommand {
        words: command,
        name,
        timeout,
        stop_requests: Rc::clone(&stop_requests),
    });
    let prepared = Prepared::new(options, workload)?;
    let writable = prepared.writable();
    let outcome = prepared.run();
    stop_requests.answer(&outcome, closing.fail_on_deny, closing.quiet);
    let outcome = outcome?;

    let receipt = &outcome.finished.receipt;
    if let Some(limit) = receipt.limit(LimitId::TimedOut) {
        report::print_summary(
            &outcome.finished,
            std::slice::from_ref(&limit.text),
            closing.quiet,
            &outcome.opener,
        );
        return Ok(TIMED_OUT.into());
    }
    let advice = report::advice(outcome.exit, writable, receipt);
    Ok(closing.conclude_with(&outcome, &advice))
}

/// How the end of a run is reported.
pub struct Closing {
    pub quiet: bool,
    pub fail_on_deny: bool,
}

impl Closing {
    /// Prints the summary of a fence that had no command of its own, and returns its exit status.
    pub fn conclude(&self, outcome: &RunEnd) -> ExitCode {
        self.conclude_with(outcome, &[])
    }

    fn conclude_with(&self, outcome: &RunEnd, advice: &[String]) -> ExitCode {
        report::print_summary(&outcome.finished, advice, self.quiet, &outcome.opener);
        match outcome.exit {
            Exit::Code(0) if self.fail_on_deny && outcome.finished.has_loud_denial => DENIED.into(),
            exit => exit_as(exit),
        }
    }
}

/// Returns the command's status, or dies of the same signal.
pub fn exit_as(exit: Exit) -> ExitCode {
    if let Exit::Signal(signal) = exit {
        // A core dump of fence would only overwrite the command's.
        let _ = nix::sys::prctl::set_dumpable(false);
        // This returns when fence is PID 1 of a container, which cannot kill itself with a signal.
        fence_sys::signal::deliver(std::process::id() as i32, signal);
    }
    (exit.code() as u8).into()
}

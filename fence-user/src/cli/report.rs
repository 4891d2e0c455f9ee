//! `fence report`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context as _, Result, bail, ensure};
use clap::ValueEnum;
use clap::builder::PossibleValue;
use fence_core::policy::Project;
use fence_core::receipt::{History, Latest, ReadFor, Receipt, Sightings, Time};

use super::duration;
use super::follow::follow;
use super::records::{ensure_one_stdin, find_all};
use crate::os::streams::{print, warn};
use crate::report::{self, Format, Record, StoredRuns, Terminal, merge, read_all};

/// The most runs of one file that are shown one by one.
const MAX_APART: usize = 10;

/// Show what a run reached, what it was refused, and which command tried
///
/// Several records, or a folder, give one merged report: each host and port, with the runs that reached
/// or tried it.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  fence report\n  fence report --host '*.example.com' --since 7d\n  fence report receipts/ --format html > report.html\n  fence report today.json --baseline last-week/"
)]
pub struct Args {
    /// A receipt, an events file, a run's id or name, a folder of records, or - for standard input
    ///
    /// The default is the last run of this project, or inside a fence the run so far.
    #[arg(value_name = "RECORD")]
    records: Vec<PathBuf>,

    /// Show the hosts and ports that are new or gone since these records, and exit with 1 if any is new
    #[arg(long, value_name = "RECORD", num_args = 1..)]
    baseline: Vec<PathBuf>,

    /// List each command that tried a name or an address that matches, with its origin and machine
    ///
    /// In the pattern, * matches any characters, and a port may follow the host. With no RECORD, all stored runs are searched.
    #[arg(long, value_name = "PATTERN", conflicts_with_all = ["baseline", "merge"])]
    host: Option<String>,

    /// Leave out what was last seen before this period, such as 8h or 7d; with no RECORD, read all stored runs
    #[arg(long, value_name = "DURATION", value_parser = duration::parse_ago, conflicts_with = "baseline")]
    since: Option<Time>,

    /// Show what a run does as it goes, until it ends
    #[arg(long, conflicts_with_all = ["baseline", "merge", "host", "since", "format"])]
    follow: bool,

    /// Give the merged report, even for one record
    #[arg(long)]
    merge: bool,

    /// The output format
    #[arg(long, value_enum, default_value = "text")]
    format: Output,

    /// With --format in-toto, a file that the statement is about, such as what the run built
    #[arg(long, value_name = "FILE")]
    subject: Vec<PathBuf>,
}

#[derive(Clone, Copy)]
enum Output {
    Report(Format),
    InToto,
}

impl ValueEnum for Output {
    fn value_variants<'a>() -> &'a [Self] {
        &[
            Self::Report(Format::Text),
            Self::Report(Format::Markdown),
            Self::Report(Format::Html),
            Self::Report(Format::Json),
            Self::InToto,
        ]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        match self {
            Self::Report(format) => format.to_possible_value(),
            Self::InToto => Some(
                PossibleValue::new("in-toto").help("A statement of one run, for cosign to sign"),
            ),
        }
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    ensure_one_stdin(args.records.iter().chain(&args.baseline))?;
    let context = crate::policy_files::current_context()?;
    let state_dir = context.state_dir();
    let project = Project::around(&context.cwd, &context).root;
    let is_search = args.host.is_some() || args.since.is_some();
    let records = match state_dir.as_deref().map(StoredRuns::of) {
        Some(runs) if is_search && args.records.is_empty() && runs.ids()?.next().is_some() => {
            vec![Record::Folder(runs.directory().into())]
        }
        _ => find_all(&args.records, state_dir.as_deref(), &project)?,
    };
    if args.follow {
        let [record] = &records[..] else {
            bail!("--follow takes one run");
        };
        return follow(record).map(|()| ExitCode::SUCCESS);
    }
    let Output::Report(format) = args.format else {
        ensure!(
            !args.merge && args.baseline.is_empty() && !is_search,
            "a statement is of one run: leave out --merge, --baseline, --host and --since"
        );
        write(&report::statement(&only_run(&records)?, &args.subject)?)?;
        return Ok(ExitCode::SUCCESS);
    };
    ensure!(
        args.subject.is_empty(),
        "--subject goes with --format in-toto"
    );
    if is_search {
        write(&search(&records, args.host.as_deref(), args.since, format)?)?;
        return Ok(ExitCode::SUCCESS);
    }
    let is_one_file = matches!(&records[..], [only] if !matches!(only, Record::Folder(_)));
    if is_one_file && !args.merge && args.baseline.is_empty() {
        write(&of_one_file(&records, format)?)?;
        return Ok(ExitCode::SUCCESS);
    }

    let mut history = merge(&records)?;
    let render = |history: &_| report::render_history(history, format, Terminal::of_stdout());
    if args.baseline.is_empty() {
        write(&render(&history))?;
        return Ok(ExitCode::SUCCESS);
    }
    let baseline =
        find_all(&args.baseline, state_dir.as_deref(), &project).and_then(|it| merge(&it));
    let baseline = baseline.context("--baseline")?;
    if history.shares_a_run_with(&baseline) {
        warn(
            "a run is in the baseline too, so nothing in it can be new: leave it out of --baseline",
        );
    }
    let has_damage = !history.unreadable.is_empty();
    history.compare_with(baseline);
    write(&render(&history))?;
    if history.has_news() {
        return Ok(ExitCode::FAILURE);
    }
    ensure!(
        !has_damage,
        "a record could not be read, and may have a new host: mend it or leave it out"
    );
    history.ensure_all_is_listed()?;
    Ok(ExitCode::SUCCESS)
}

/// The answer to `--host`, or with only `--since` the merged report of that period.
fn search(
    records: &[Record],
    host: Option<&str>,
    since: Option<Time>,
    format: Format,
) -> Result<String> {
    let mut sightings = host.map(Sightings::of_hosts);
    let mut history = History::default();
    history.unreadable = read_all(records, ReadFor::Merge, |found| {
        let receipt = match since {
            Some(since) => found.receipt.since(since),
            None => Some(found.receipt),
        };
        match (receipt, &mut sightings) {
            (Some(receipt), Some(sightings)) => sightings.add(&receipt),
            (Some(receipt), None) => history.add(&receipt),
            (None, _) => {}
        }
    })?;
    for line in &history.unreadable {
        warn(line);
    }
    if let Some(sightings) = sightings {
        return Ok(report::render_sightings(&sightings.into_rows(), format));
    }
    ensure!(
        history.runs > 0,
        "no run was going in that period: `fence runs` lists them all"
    );
    Ok(report::render_history(
        &history,
        format,
        Terminal::of_stdout(),
    ))
}

/// Renders each run in the file by itself, or the merged report if that would be too much to read.
fn of_one_file(records: &[Record], format: Format) -> Result<String> {
    let mut latest = Latest::new(MAX_APART);
    let mut history = History::default();
    let errors = read_all(records, ReadFor::Show, |found| {
        history.add(&found.receipt);
        latest.add(found);
    })?;
    if let Some(error) = errors.first() {
        bail!("{error}");
    }
    let runs = latest.finish().context("cannot read the record")?;
    let is_merged = match format {
        Format::Text | Format::Markdown => {
            history.runs > MAX_APART as u64 || history.machines.len() > 1
        }
        Format::Html => !runs.earlier.is_empty(),
        // Programs rely on getting a receipt.
        Format::Json => false,
    };
    if is_merged {
        return Ok(report::render_history(
            &history,
            format,
            Terminal::of_stdout(),
        ));
    }
    let earlier = match format {
        Format::Text | Format::Markdown => &runs.earlier[..],
        Format::Html | Format::Json => &[],
    };
    for note in runs.omissions(earlier.len() + 1) {
        warn(&note);
    }
    let render =
        |receipt| report::render(receipt, records[0].is_live(), format, Terminal::of_stdout());
    Ok(Vec::from_iter(earlier.iter().chain([&runs.last]).map(render)).join("\n"))
}

fn only_run(records: &[Record]) -> Result<Receipt> {
    let mut last = None;
    let mut runs = 0;
    let errors = read_all(records, ReadFor::Show, |found| {
        runs += 1;
        last = Some(found.receipt);
    })?;
    if let Some(error) = errors.first() {
        bail!("{error}");
    }
    last.filter(|_| runs == 1).with_context(|| {
        format!("a statement is of one run, and these records have {runs}: name a run's id or its receipt")
    })
}

fn write(report: &str) -> Result<()> {
    print(report).context("cannot write the report")
}

//! Measures fence beside no fence and its peers. `cargo xtask bench` runs it, and
//! `docs/performance.md` gives the method.

mod client;
mod comparison;
mod contender;
mod copy;
mod history;
mod host;
mod http;
mod job;
mod routes;
mod scale;
mod speed;
mod stage;
mod start;
mod table;
mod trees;
mod usage;

use std::cell::LazyCell;
use std::ops::Deref;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use fence_lab::Lab;
use fence_lab::servers::Gitea;

use crate::table::Table;

#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
enum Verb {
    /// Take the measurements, as root
    Run(Box<Args>),
    /// Measure a container's start, in the system lab
    Container,
    /// Do and time the tasks on standard input
    Client,
}

#[derive(clap::Args)]
struct Args {
    /// The rows to measure [default: all]
    rows: Vec<Row>,
    #[arg(long)]
    fence: PathBuf,
    /// Another build, which the rows `trees` and `repositories` compare with
    #[arg(long)]
    earlier: Option<PathBuf>,
    /// A directory on a disk, for the image of a filesystem
    #[arg(long)]
    scratch: PathBuf,
    /// The directory that holds `nginx`
    #[arg(long)]
    nginx: PathBuf,
    /// The directory that holds `bin/node`
    #[arg(long)]
    node: PathBuf,
    /// The directory whose `node_modules` holds sandbox-runtime
    #[arg(long)]
    sandbox_runtime: PathBuf,
    /// The directory that holds `bin/sandlock`
    #[arg(long)]
    sandlock: PathBuf,
    /// The directory that holds `bin/nono`
    #[arg(long)]
    nono: PathBuf,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Row {
    Start,
    Request,
    Download,
    Upload,
    Memory,
    Lookup,
    Trees,
    Repositories,
    Copy,
    CopyJob,
    Diff,
    Rules,
    Many,
    Idle,
    Million,
    Host,
    Route,
    Clone,
    Job,
    History,
}

fn main() -> Result<()> {
    match Verb::parse() {
        Verb::Run(args) => run(&args),
        Verb::Container => host::container(&Lab::on_this_system()).map(|table| print!("{table}")),
        Verb::Client => client::serve(),
    }
}

fn run(args: &Args) -> Result<()> {
    let lab = stage::set(args)?;
    let mut tables = Vec::new();
    let gitea = LazyCell::new(|| Gitea::start(&lab));
    for row in Row::value_variants() {
        if args.rows.is_empty() || args.rows.contains(row) {
            let name = row.to_possible_value().expect("no row is hidden");
            eprintln!("bench: {}", name.get_name());
            measure(&lab, &gitea, *row)?.add_to(&mut tables);
        }
    }
    println!("{}", usage::machine()?);
    for table in tables {
        print!("\n{table}");
    }
    Ok(())
}

fn measure<'lab>(lab: &Lab, gitea: &impl Deref<Target = Gitea<'lab>>, row: Row) -> Result<Table> {
    match row {
        Row::Start => start::start(lab),
        Row::Request => speed::request(lab),
        Row::Download => speed::download(lab),
        Row::Upload => speed::upload(lab),
        Row::Memory => speed::memory(lab),
        Row::Lookup => speed::lookup(lab),
        Row::Rules => scale::rules(lab),
        Row::Many => scale::many(lab),
        Row::Idle => scale::idle(lab),
        Row::Host => host::request(lab),
        Row::Route => routes::first_byte(lab),
        Row::Clone => routes::clone(lab, gitea),
        Row::Job => job::clone_and_install(lab, gitea),
        Row::History => history::read(lab),
        Row::Trees => trees::entries(lab),
        Row::Repositories => trees::repositories(lab),
        Row::Copy => copy::start(lab),
        Row::CopyJob => copy::clone_and_install(lab, gitea),
        Row::Diff => copy::diff(lab),
        Row::Million => scale::million(lab),
    }
}

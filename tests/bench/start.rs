//! What it costs to start a command. Only `exec` is measured with another fence running.

use std::fs;

use anyhow::Result;
use fence_lab::Lab;
use fence_wire::helper::KEPT_DIRECTORY;

use crate::client::Task;
use crate::comparison::{Target, of_first, row};
use crate::contender::{Client, Wrapper, take_turns, time_commands};
use crate::stage::WEB;
use crate::table::{Table, duration};

const NO_SLOWER: Option<Target> = Some(Target::TimesSandlock(1.0));

pub fn start(lab: &Lab) -> Result<Table> {
    Ok(Table::joined([
        run(lab)?,
        in_a_row(lab)?,
        curl(lab)?,
        longer(lab)?,
        first(lab)?,
        exec(lab)?,
    ]))
}

fn run(lab: &Lab) -> Result<Table> {
    let others = [
        Wrapper::fence_through_sudo(),
        // Landlock cannot refuse its Unix sockets, as on most kernels.
        Wrapper::fence_with("--nested"),
        Wrapper::fence_in_mode("host"),
    ];
    let wrappers = Wrapper::all().into_iter().chain(others);
    let medians = time_commands(
        lab,
        &Vec::from_iter(wrappers.map(|it| it.around(&["true"]))),
        30,
    )?;
    let timing = |label, fence: usize, target| {
        let mut figures = of_first(&medians);
        figures[1] = Some(medians[fence]);
        row(label, figures, duration, target)
    };
    Ok(Table::joined([
        timing("`run` of `true`", 1, NO_SLOWER),
        timing("`run` of `true`, through sudo", 5, None),
        timing("`run --nested` of `true`", 6, None),
        timing("`run --files host` of `true`", 7, None),
    ]))
}

/// The mean of 100 starts with no pause between them, as in a Makefile.
fn in_a_row(lab: &Lab) -> Result<Table> {
    const STARTS: usize = 100;
    let wrappers = [
        Wrapper::none(),
        Wrapper::fence(),
        Wrapper::sandlock(),
        Wrapper::nono(),
    ];
    let mut shell = Client::spawn(lab, &Wrapper::none());
    let means = take_turns(wrappers.len(), 3, |turn| {
        let seconds = shell.time(&Task::Start(wrappers[turn].around(&["true"])).times(STARTS))?;
        Ok(vec![seconds.iter().sum::<f64>() / STARTS as f64])
    })?;
    shell.finish();
    let figures = [
        Some(means[0]),
        Some(means[1]),
        None,
        Some(means[2]),
        Some(means[3]),
    ];
    Ok(row("The same, 100 in a row", figures, duration, NO_SLOWER))
}

fn curl(lab: &Lab) -> Result<Table> {
    let url = format!("http://{WEB}/small");
    let commands = Wrapper::all().map(|it| it.around(&["curl", "--silent", "--fail", &url]));
    let medians = time_commands(lab, &commands, 30)?;
    Ok(row(
        "`run` of one `curl`",
        of_first(&medians),
        duration,
        NO_SLOWER,
    ))
}

/// A command that lasts long enough for fence to set its watches, which it must also close.
fn longer(lab: &Lab) -> Result<Table> {
    let commands = Wrapper::all().map(|it| it.around(&["sleep", "0.1"]));
    let medians = time_commands(lab, &commands, 15)?;
    let figures = of_first(&medians);
    Ok(row("`run` of `sleep 0.1`", figures, duration, None))
}

/// With no programs kept, and nothing known of the kernel's types.
fn first(lab: &Lab) -> Result<Table> {
    let mut shell = Client::spawn(lab, &Wrapper::none());
    let medians = take_turns(1, 20, |_| {
        fs::remove_dir_all(KEPT_DIRECTORY)?;
        fs::remove_dir_all("/run/fence/helper")?;
        // Lets the kernel finish with the programs that have gone.
        std::thread::sleep(std::time::Duration::from_millis(300));
        shell.time(&Task::Start(Wrapper::fence().around(&["true"])).times(1))
    })?;
    shell.finish();
    let figures = [None, Some(medians[0]), None, None, None];
    Ok(row(
        "The first `run` of `true` after a boot",
        figures,
        duration,
        None,
    ))
}

fn exec(lab: &Lab) -> Result<Table> {
    let wrappers = [
        Wrapper::none(),
        Wrapper::fence_exec(lab, "bench"),
        Wrapper::sandlock(),
    ];
    let medians = time_commands(lab, &wrappers.map(|it| it.around(&["true"])), 60)?;
    lab.fence("stop bench").run().succeeds();
    let figures = [
        Some(medians[0]),
        Some(medians[1]),
        None,
        Some(medians[2]),
        None,
    ];
    Ok(row(
        "`exec` of `true`",
        figures,
        duration,
        Some(Target::TimesSandlock(0.5)),
    ))
}

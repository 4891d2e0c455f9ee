//! The rows that compare the contenders, each with its target.

use anyhow::Result;
use fence_lab::{ALLOWED, Lab};

use crate::client::{Order, Task};
use crate::comparison::{Target, of_first, row};
use crate::contender::{Client, Wrapper, line_up, race};
use crate::stage::{BULK_BYTES, WEB};
use crate::table::{Table, duration, size};
use crate::usage::{Memory, Wrappers};

pub fn request(lab: &Lab) -> Result<Table> {
    let by_address = Wrapper::fence_with(&format!("--allow {WEB} --allow-address {ALLOWED}:80"));
    let wrappers = Vec::from_iter(Wrapper::all().into_iter().chain([by_address]));
    let medians = race(line_up(lab, &wrappers)?, 60, &Task::Request.times(50))?;
    Ok(Table::joined([
        timings("HTTP request on a new connection", &medians, 1.05),
        row(
            "The same, to a listed address, with no name check",
            of_first(&[medians[0], medians[5]]),
            duration,
            None,
        ),
    ]))
}

pub fn download(lab: &Lab) -> Result<Table> {
    bulk(lab, "Download", &Wrapper::all(), &Task::Download.times(1))
}

/// nono takes no part, since its proxy refuses a body of over 16 MiB.
pub fn upload(lab: &Lab) -> Result<Table> {
    let [wrappers @ .., _nono] = Wrapper::all();
    bulk(lab, "Upload", &wrappers, &Task::Upload.times(1))
}

/// The peers take no part, since none of them gives a command a resolver.
pub fn lookup(lab: &Lab) -> Result<Table> {
    let clients = line_up(lab, &[Wrapper::none(), Wrapper::fence()])?;
    let medians = race(clients, 60, &Task::Lookup.times(200))?;
    Ok(timings("Repeated lookup of a listed name", &medians, 1.0))
}

pub fn memory(lab: &Lab) -> Result<Table> {
    let [_, wrappers @ ..] = Wrapper::all();
    let weights = Result::<Vec<_>>::from_iter(wrappers.iter().map(|it| weigh(lab, it)))?;
    let bytes = |label, figure: fn(&Memory) -> u64, target| {
        let figures =
            std::array::from_fn(|column| Some(figure(&weights[column.checked_sub(1)?]) as f64));
        row(label, figures, |bytes| size(bytes as u64), target)
    };
    Ok(Table::joined([
        bytes("Wrapper's memory, RSS", |it| it.resident, None),
        bytes("Wrapper's memory, PSS", |it| it.proportional, None),
        bytes("Wrapper's BPF maps", |it| it.maps, None),
        bytes(
            "PSS and maps together",
            |it| it.proportional + it.maps,
            Some(Target::TimesSandlock(1.5)),
        ),
    ]))
}

/// The memory of a wrapper's processes, after a hundred requests.
fn weigh(lab: &Lab, wrapper: &Wrapper) -> Result<Memory> {
    let wrappers = Wrappers::from_now_on(lab);
    let mut client = Client::spawn(lab, wrapper);
    client.time(&Task::Request.times(100))?;
    let memory = wrappers.memory();
    client.finish();
    memory
}

fn bulk(lab: &Lab, direction: &str, wrappers: &[Wrapper], order: &Order) -> Result<Table> {
    let medians = race(line_up(lab, wrappers)?, 300, order)?;
    Ok(timings(
        &format!("{direction} of {} MiB", BULK_BYTES >> 20),
        &medians,
        1.05,
    ))
}

pub fn timings(label: &str, medians: &[f64], times_no_fence: f64) -> Table {
    row(
        label,
        of_first(medians),
        duration,
        Some(Target::TimesNoFence(times_no_fence)),
    )
}

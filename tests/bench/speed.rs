//! The rows that compare the three contenders, each with its target.

use anyhow::Result;
use fence_lab::Lab;

use crate::client::{Order, Task};
use crate::contender::{Client, Wrapper, line_up, race, take_turns};
use crate::stage::BULK_BYTES;
use crate::table::{Table, duration, size};
use crate::usage::{Memory, Wrappers};

const HEADER: &[&str] = &[
    "",
    "No fence",
    "fence",
    "sandbox-runtime",
    "Ratio",
    "Target",
    "Met",
];

/// The most that fence may cost.
#[derive(Clone, Copy)]
enum Target {
    TimesNoFence(f64),
    /// One part in so many.
    OfSandboxRuntime(f64),
}

impl Target {
    /// The last three cells of a row whose figures are in the order of [`Wrapper::all`].
    fn judge(self, figures: &[f64]) -> [String; 3] {
        let (ratio, target, met) = match self {
            Self::TimesNoFence(most) => {
                let ratio = figures[1] / figures[0];
                let target = format!("{most:.2} × no fence");
                (format!("{ratio:.2} ×"), target, ratio <= most)
            }
            Self::OfSandboxRuntime(least) => {
                let parts = figures[2] / figures[1];
                let target = format!("1/{least} of sandbox-runtime");
                (format!("1/{parts:.1}"), target, parts >= least)
            }
        };
        [ratio, target, if met { "yes" } else { "no" }.into()]
    }
}

pub fn start(lab: &Lab) -> Result<Table> {
    let orders = Wrapper::all().map(|wrapper| Task::Start(wrapper.around(&["true"])).times(1));
    let mut shell = Client::ready(lab, &Wrapper::none())?;
    let medians = take_turns(orders.len(), 60, |turn| shell.time(&orders[turn]))?;
    shell.finish();
    let target = Target::OfSandboxRuntime(10.0);
    Ok(timings("Start to exit of `true`", &medians, target))
}

pub fn request(lab: &Lab) -> Result<Table> {
    let clients = line_up(lab, &Wrapper::all())?;
    let medians = race(clients, 60, &Task::Request.times(50))?;
    let target = Target::TimesNoFence(1.15);
    Ok(timings(
        "HTTP request on a new connection",
        &medians,
        target,
    ))
}

pub fn download(lab: &Lab) -> Result<Table> {
    bulk(lab, "Download", &Task::Download.times(1))
}

pub fn upload(lab: &Lab) -> Result<Table> {
    bulk(lab, "Upload", &Task::Upload.times(1))
}

/// sandbox-runtime takes no part, since a command inside it has no resolver.
pub fn lookup(lab: &Lab) -> Result<Table> {
    let clients = line_up(lab, &[Wrapper::none(), Wrapper::fence()])?;
    let medians = race(clients, 60, &Task::Lookup.times(200))?;
    let target = Target::TimesNoFence(1.0);
    Ok(timings(
        "Repeated lookup of a listed name",
        &medians,
        target,
    ))
}

pub fn memory(lab: &Lab) -> Result<Table> {
    let (fence, fence_processes) = weigh(lab, &Wrapper::fence())?;
    let (peer, peer_processes) = weigh(lab, &Wrapper::sandbox_runtime())?;
    let mut table = Table::new(HEADER);
    for (label, fence, peer) in [
        ("Wrapper's memory, RSS", fence.resident, peer.resident),
        (
            "Wrapper's memory, PSS",
            fence.proportional,
            peer.proportional,
        ),
    ] {
        let verdict = Target::OfSandboxRuntime(4.0).judge(&[0.0, fence as f64, peer as f64]);
        let cells = [String::new(), size(fence), size(peer)];
        table.row(label, cells.into_iter().chain(verdict));
    }
    let maps = [String::new(), size(fence.maps), size(peer.maps)];
    table.row("Wrapper's BPF maps", maps);
    let counts = [fence_processes, peer_processes].map(|count| count.to_string());
    table.row(
        "Wrapper's processes",
        [String::new()].into_iter().chain(counts),
    );
    Ok(table)
}

/// The memory and the number of a wrapper's processes, after a hundred requests.
fn weigh(lab: &Lab, wrapper: &Wrapper) -> Result<(Memory, usize)> {
    let wrappers = Wrappers::from_now_on(lab);
    let mut client = Client::spawn(lab, wrapper);
    client.time(&Task::Request.times(100))?;
    let weight = (wrappers.memory()?, wrappers.processes().len());
    client.finish();
    Ok(weight)
}

fn bulk(lab: &Lab, direction: &str, order: &Order) -> Result<Table> {
    let medians = race(line_up(lab, &Wrapper::all())?, 300, order)?;
    let label = format!("{direction} of {} MiB", BULK_BYTES >> 20);
    Ok(timings(&label, &medians, Target::TimesNoFence(1.05)))
}

fn timings(label: &str, medians: &[f64], target: Target) -> Table {
    let cells = (0..3).map(|column| medians.get(column).copied().map(duration));
    let cells = cells.map(Option::unwrap_or_default);
    let mut table = Table::new(HEADER);
    table.row(label, cells.chain(target.judge(medians)));
    table
}

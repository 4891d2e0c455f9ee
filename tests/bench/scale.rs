//! The rows that show how fence's cost grows, or does not.

use std::time::{Duration, Instant};

use anyhow::Result;
use fence_lab::Lab;

use crate::client::Task;
use crate::contender::{Client, Wrapper, line_up, race};
use crate::stage::{ADDRESSES_A_NAME, PIN_DOMAIN, PIN_NAMES, WEB};
use crate::table::{Table, duration, size};
use crate::usage::{Memory, Wrappers};

pub fn rules(lab: &Lab) -> Result<Table> {
    let few = with_rules(lab, 10);
    let many = with_rules(lab, 10_000);
    let mut clients = line_up(lab, &[Wrapper::none(), few.clone(), many, few])?;
    clients[3].time(&Task::Pin.times(PIN_NAMES))?;
    let medians = race(clients, 64, &Task::Connect.times(200))?;

    let pinned = format!("10 rules, {} pins", PIN_NAMES * ADDRESSES_A_NAME);
    let mut table = Table::new(&["Policy", "`connect`", "Against 10 rules"]);
    for (label, &median) in ["No fence", "10 rules", "10000 rules", &pinned]
        .into_iter()
        .zip(&medians)
    {
        let ratio = format!("{:.2} ×", median / medians[1]);
        table.row(label, [duration(median), ratio]);
    }
    Ok(table)
}

/// fence with `count` rules: half of them names, and half addresses, which go to the kernel at start.
fn with_rules(lab: &Lab, count: usize) -> Wrapper {
    let mut names = vec![WEB.to_owned(), format!("*.{PIN_DOMAIN}")];
    names.extend((names.len()..count / 2).map(|number| format!("host{number}.test:443")));
    let address = |number| format!("[2001:db8:2::2:{number:x}]:443");
    let addresses = Vec::from_iter((0..count / 2).map(address));
    let policy = serde_json::json!({ "allow": names, "allow_addresses": addresses });
    let path = format!("rules-{count}.yaml");
    lab.write(&path, format!("{policy:#}"));
    Wrapper::fence_with(&format!("--policy {path}"))
}

pub fn many(lab: &Lab) -> Result<Table> {
    const FENCES: usize = 50;
    let wrappers = Wrappers::from_now_on(lab);
    let start = Instant::now();
    let mut clients = Vec::from_iter((0..FENCES).map(|_| Client::spawn(lab, &Wrapper::fence())));
    let mut all_make = |requests| {
        let order = Task::Request.times(requests);
        for client in &mut clients {
            client.begin(&order)?;
        }
        let answers = clients.iter_mut().map(|client| Ok(client.collect()?.len()));
        answers.sum::<Result<usize>>()
    };
    all_make(1)?;
    let until_ready = start.elapsed();
    let answered = all_make(100)?;
    let running = lab.job_cgroups().len();
    let memory = wrappers.memory()?;
    for client in clients {
        client.finish();
    }

    let mut table = Table::new(&[
        "Fences at once",
        "Until all have an answer",
        "Further requests answered",
        "PSS of all",
        "BPF maps of all",
    ]);
    let cells = [
        duration(until_ready.as_secs_f64()),
        format!("{answered} of {}", FENCES * 100),
        size(memory.proportional),
        size(memory.maps),
    ];
    table.row(running, cells);
    Ok(table)
}

pub fn idle(lab: &Lab) -> Result<Table> {
    const SETTLE: Duration = Duration::from_secs(3);
    const WATCH: Duration = Duration::from_secs(10);
    let wrappers = Wrappers::from_now_on(lab);
    let client = Client::ready(lab, &Wrapper::fence())?;
    std::thread::sleep(SETTLE);
    let before = wrappers.cpu()?;
    std::thread::sleep(WATCH);
    let after = wrappers.cpu()?;
    client.finish();

    let mut table = Table::new(&["Idle for", "Processor time", "Wake-ups"]);
    let cells = [
        duration(after.time.saturating_sub(before.time).as_secs_f64()),
        after.wakeups.saturating_sub(before.wakeups).to_string(),
    ];
    table.row(format!("{} s", WATCH.as_secs()), cells);
    Ok(table)
}

pub fn million(lab: &Lab) -> Result<Table> {
    const BATCH: usize = 10_000;
    let wrappers = Wrappers::from_now_on(lab);
    let mut client = Client::spawn(lab, &Wrapper::fence());
    let mut table = Table::new(&["Connections so far", "RSS", "PSS", "BPF maps"]);
    let mut made = 0;
    for mark in [10_000, 100_000, 500_000, 1_000_000] {
        while made < mark {
            made += client.time(&Task::Request.times(BATCH))?.len();
        }
        let Memory {
            resident,
            proportional,
            maps,
        } = wrappers.memory()?;
        table.row(made, [resident, proportional, maps].map(size));
    }
    client.finish();
    Ok(table)
}

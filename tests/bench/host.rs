//! What `fence attach --host` costs. Each turn attaches anew, so that the other side has no program at all.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fence_lab::{Lab, Running, Signal, Who};

use crate::client::Task;
use crate::contender::{Client, Wrapper, take_turns};
use crate::stage::WEB;
use crate::table::{Table, duration, size};
use crate::usage::Wrappers;

const POLICY: &str = "--policy /etc/host.yaml";
const ORIGINS: usize = 200;
const RESTARTS: usize = 100;

/// In the sealed lab, whose host is its own cgroup. The client is in a unit with a list of its own.
pub fn request(lab: &Lab) -> Result<Table> {
    let unit = prepare_origins(lab)?;
    let mut table = compare(
        lab,
        "HTTP request on a new connection, with 200 origins",
        POLICY,
        40,
        || {
            let mut client = client_in(lab, &unit)?;
            client.time(&Task::Request.times(1))?;
            let seconds = client.time(&Task::Request.times(300));
            client.finish();
            seconds
        },
    )?;
    let [early, last] = memory_over_restarts(lab)?;
    let label = format!("PSS and maps after 5 restarts, and after {RESTARTS}");
    table.row(
        &label,
        [
            size(early),
            size(last),
            format!("{:.2} ×", last as f64 / early as f64),
        ],
    );
    Ok(table)
}

/// Writes the policy, and returns the cgroup of the unit that may reach the web server.
fn prepare_origins(lab: &Lab) -> Result<PathBuf> {
    ensure!(
        lab.cgroup_root().join("cgroup.type").exists(),
        "this is the machine's own root cgroup"
    );
    let entry =
        |n| format!("  - {{ unit: 'team{n}-*.service', allow: [api{n}.example.com, {WEB}] }}\n");
    lab.write(
        "/etc/host.yaml",
        format!("origins:\n{}", String::from_iter((0..ORIGINS).map(entry))),
    );
    let unit = lab.cgroup_root().join("system.slice/team123-web.service");
    fs::create_dir_all(&unit)?;
    Ok(unit)
}

fn client_in(lab: &Lab, cgroup: &Path) -> Result<Client> {
    let mut client = Client::spawn(lab, &Wrapper::none());
    // Once it answers, it has joined the lab's cgroup, and will not move again.
    client.time(&Task::Start(vec!["true".into()]).times(1))?;
    fs::write(cgroup.join("cgroup.procs"), client.pid().to_string())?;
    Ok(client)
}

/// Each run takes over from the last, and a client makes requests under each.
fn memory_over_restarts(lab: &Lab) -> Result<[u64; 2]> {
    let unit = prepare_origins(lab)?;
    let wrappers = Wrappers::from_now_on(lab);
    let mut client = client_in(lab, &unit)?;
    let mut sizes = Vec::new();
    for _ in 0..=RESTARTS {
        let fence = attach(lab, &format!("{POLICY} --no-detach --name host"));
        client.time(&Task::Request.times(200))?;
        let memory = wrappers.memory()?;
        sizes.push(memory.proportional + memory.maps);
        fence.signal(Signal::SIGTERM);
        fence.wait().succeeds();
    }
    client.finish();
    lab.fence("detach host").by(Who::Root).run().succeeds();
    Ok([sizes[5], sizes[RESTARTS]])
}

fn attach(lab: &Lab, flags: &str) -> Running {
    let mut fence = lab
        .fence(format!("attach --host {flags}"))
        .by(Who::Root)
        .spawn();
    fence.expect_on_stderr("fence: attached to");
    fence
}

/// In the system lab, which has Docker.
pub fn container(lab: &Lab) -> Result<Table> {
    let import = "cd $(mktemp -d); cp /usr/bin/busybox true; tar -c true | docker import - empty";
    lab.sh(import).by(Who::Root).run().succeeds();
    let once = |_| {
        let start = Instant::now();
        lab.sh("docker run --rm empty /true")
            .by(Who::Root)
            .run()
            .succeeds();
        start.elapsed().as_secs_f64()
    };
    compare(lab, "`docker run --rm` of `true`", "", 12, || {
        Ok((0..3).map(once).collect())
    })
}

fn compare(
    lab: &Lab,
    label: &str,
    flags: &str,
    rounds: usize,
    work: impl Fn() -> Result<Vec<f64>>,
) -> Result<Table> {
    // The kernel frees an attachment after it has ended, which would slow only the turn that follows.
    let work = || {
        std::thread::sleep(Duration::from_millis(250));
        work()
    };
    let medians = take_turns(2, rounds, |turn| {
        if turn == 0 {
            return work();
        }
        let fence = attach(lab, flags);
        let seconds = work();
        fence.signal(Signal::SIGTERM);
        fence.wait().succeeds();
        seconds
    })?;
    let mut table = Table::new(&["", "No fence", "`attach --host`", "Ratio"]);
    let ratio = format!("{:.2} ×", medians[1] / medians[0]);
    table.row(label, [duration(medians[0]), duration(medians[1]), ratio]);
    Ok(table)
}

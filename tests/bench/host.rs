//! What `fence attach --host` costs. Each turn attaches anew, so that the other side has no program at all.

use std::time::Instant;

use anyhow::{Result, ensure};
use fence_lab::{Lab, Signal, Who};

use crate::client::Task;
use crate::contender::{Client, Wrapper, take_turns};
use crate::stage::WEB;
use crate::table::{Table, duration};

/// In the sealed lab, whose host is its own cgroup.
pub fn request(lab: &Lab) -> Result<Table> {
    ensure!(
        lab.cgroup_root().join("cgroup.type").exists(),
        "this is the machine's own root cgroup"
    );
    compare(lab, "HTTP request on a new connection", 60, || {
        let mut client = Client::ready(lab, &Wrapper::none())?;
        let seconds = client.time(&Task::Request.times(200));
        client.finish();
        seconds
    })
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
    compare(lab, "`docker run --rm` of `true`", 12, || {
        Ok((0..3).map(once).collect())
    })
}

fn compare(
    lab: &Lab,
    label: &str,
    rounds: usize,
    work: impl Fn() -> Result<Vec<f64>>,
) -> Result<Table> {
    let medians = take_turns(2, rounds, |turn| {
        if turn == 0 {
            return work();
        }
        let mut fence = lab
            .fence(format!("attach --host --allow {WEB}"))
            .by(Who::Root)
            .spawn();
        fence.expect_on_stderr("fence: attached to");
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

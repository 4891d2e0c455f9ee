//! The rows that compare a route with a client that makes its own TLS connection.

use anyhow::Result;
use fence_lab::servers::Gitea;
use fence_lab::{Lab, TOOLS_PATH};

use crate::client::Task;
use crate::contender::{Client, Wrapper, race, take_turns, time_commands};
use crate::stage::WEB;
use crate::table::{Table, duration, yes_or_no};

const HEADER: &[&str] = &[
    "",
    "Without a route",
    "Through a route",
    "Difference",
    "Target",
    "Met",
];
const CLONE_BYTES: u64 = 500_000_000;

pub fn first_byte(lab: &Lab) -> Result<Table> {
    let url = format!("https://{WEB}");
    lab.write(
        "secret.yaml",
        format!("secrets: [{{ env: KEY, url: '{url}', url_env: URL }}]"),
    );
    let variables = format!("KEY=made-up-key URL={url}");
    let routed = Wrapper::fence_with("--policy secret.yaml").with_variables(&variables);
    let wrappers = [Wrapper::none().with_variables(&variables), routed.clone()];
    let clients = Vec::from_iter(wrappers.iter().map(|it| Client::spawn(lab, it)));
    let first_byte = race(clients, 30, &Task::FirstByte.times(100))?;

    let wrappers = [Wrapper::fence().with_variables(&variables), routed];
    let start = time_commands(lab, &wrappers.map(|wrapper| wrapper.around(&["true"])), 60)?;

    let mut table = Table::new(HEADER);
    let more = |medians: &[f64]| format!("{:+.2} ms", (medians[1] - medians[0]) * 1e3);
    let met = yes_or_no(first_byte[1] - first_byte[0] <= 1e-3);
    let verdict = [more(&first_byte), "+1 ms".into(), met];
    table.row(
        "First byte on a warm connection",
        durations(&first_byte).chain(verdict),
    );
    table.row(
        "Start to exit of `true`, fenced",
        durations(&start).chain([more(&start)]),
    );
    Ok(table)
}

pub fn clone(lab: &Lab, gitea: &Gitea) -> Result<Table> {
    let url = gitea.create("large");
    let login = url.replace("//", &format!("//team:{}@", gitea.token));
    let fill = format!(
        "git clone -q {login} seed; cd seed; head -c {CLONE_BYTES} /dev/urandom | split -b 1000000
        git -c core.compression=0 add -A; git -c user.name=test -c user.email=test@example.com commit -qm large
        git -c core.compression=0 -c core.bigFileThreshold=1k push -q; cd ..; rm -rf seed"
    );
    lab.command(["sh", "-ec", &fill])
        .env("PATH", TOOLS_PATH)
        .run()
        .succeeds();
    lab.write(
        "repo.yaml",
        format!("repos: [{{ url: '{url}', token_env: TOKEN }}]"),
    );
    let routed =
        Wrapper::fence_with("--policy repo.yaml").with_variables(&format!("TOKEN={}", gitea.token));
    let mut clients = [Wrapper::none(), routed].map(|wrapper| Client::spawn(lab, &wrapper));
    let run = |line: &str| Task::Start(line.split(' ').map(Into::into).collect()).times(1);
    // fence would otherwise find the first clone while it starts, and guard it.
    clients[1].time(&run("true"))?;
    let medians = take_turns(clients.len(), 10, |turn| {
        let seconds = clients[turn].time(&run(&format!(
            "git clone -q --bare {} copy",
            [&login, &url][turn]
        )))?;
        clients[turn].time(&run("rm -rf copy"))?;
        Ok(seconds)
    })?;
    for client in clients {
        client.finish();
    }

    let mut table = Table::new(HEADER);
    let ratio = medians[1] / medians[0];
    let verdict = [
        format!("{ratio:.2} ×"),
        "1.20 ×".into(),
        yes_or_no(ratio <= 1.2),
    ];
    table.row(
        "Clone of 500 MB from Gitea",
        durations(&medians).chain(verdict),
    );
    Ok(table)
}

fn durations(medians: &[f64]) -> impl Iterator<Item = String> {
    medians.iter().copied().map(duration)
}

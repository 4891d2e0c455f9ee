//! The wrappers that are compared, and clients that take turns under them.

use anyhow::Result;
use fence_lab::{Lab, Running, Who};

use crate::client::{Order, Task};
use crate::stage::{BENCH, FENCE_WITH_SUDO, HOSTS, NODE, NONO, SANDBOX_RUNTIME, SANDLOCK};

/// The words that a user types before a command.
#[derive(Clone)]
pub struct Wrapper(Vec<String>);

impl Wrapper {
    /// In the order of the table's columns.
    pub fn all() -> [Self; 5] {
        [
            Self::none(),
            Self::fence(),
            Self::sandbox_runtime(),
            Self::sandlock(),
            Self::nono(),
        ]
    }

    pub fn none() -> Self {
        Self(Vec::new())
    }

    pub fn fence() -> Self {
        Self::fence_with(&each_host("--allow {}"))
    }

    pub fn fence_through_sudo() -> Self {
        Self::fence_at(FENCE_WITH_SUDO)
    }

    pub fn fence_at(program: &str) -> Self {
        let mut wrapper = Self::fence();
        wrapper.0[0] = program.into();
        wrapper
    }

    pub fn fence_in_mode(files: &str) -> Self {
        let hosts = each_host("--allow {}");
        Self::typed(&format!("fence run --files {files} {hosts} --"))
    }

    /// Starts a fence, which stays until the lab ends or `fence stop` is given this name.
    pub fn fence_exec(lab: &Lab, name: &str) -> Self {
        lab.start_fence(
            Who::User,
            format!(
                "--name {name} --files workspace {}",
                each_host("--allow {}")
            ),
        );
        Self::typed(&format!("fence exec {name} --"))
    }

    pub fn sandlock() -> Self {
        let hosts = each_host("--net-allow {}:80,443,3000");
        Self::typed(&format!(
            "{SANDLOCK}/bin/sandlock run -r / -w . -w /tmp -w /dev/null {hosts} --"
        ))
    }

    pub fn nono() -> Self {
        let hosts = each_host("--allow-domain {}");
        Self::typed(&format!(
            "{NONO}/bin/nono run --silent --allow-cwd --allow . --read /opt --read /etc {hosts} --"
        ))
    }

    pub fn fence_with(policy: &str) -> Self {
        Self::typed(&format!("fence run --files workspace {policy} --"))
    }

    pub fn sandbox_runtime() -> Self {
        Self::typed(&format!(
            "{NODE}/bin/node {SANDBOX_RUNTIME}/node_modules/.bin/srt"
        ))
    }

    /// Each is `NAME=VALUE`, and they are separated by spaces.
    pub fn with_variables(self, variables: &str) -> Self {
        Self([Self::typed(&format!("env {variables}")).0, self.0].concat())
    }

    pub fn around(&self, command: &[&str]) -> Vec<String> {
        let command = command.iter().map(ToString::to_string);
        self.0.iter().cloned().chain(command).collect()
    }

    fn typed(line: &str) -> Self {
        Self(line.split_whitespace().map(Into::into).collect())
    }
}

/// Has a shell run `script`, and then become `command`.
pub fn in_shell(script: &str, command: Vec<String>) -> Vec<String> {
    let shell = ["sh", "-ec", &format!("{script}; exec \"$@\""), "sh"].map(String::from);
    [shell.into(), command].concat()
}

/// `flag` once for each host, which takes the place of its `{}`.
fn each_host(flag: &str) -> String {
    HOSTS.map(|host| flag.replace("{}", host)).join(" ")
}

/// A client that alice started under a wrapper.
pub struct Client(Running);

impl Client {
    pub fn spawn(lab: &Lab, wrapper: &Wrapper) -> Self {
        Self(lab.command(wrapper.around(&[BENCH, "client"])).spawn())
    }

    pub fn pid(&self) -> u32 {
        self.0.pid()
    }

    /// A client that has made its first request.
    pub fn ready(lab: &Lab, wrapper: &Wrapper) -> Result<Self> {
        let mut client = Self::spawn(lab, wrapper);
        client.time(&Task::Request.times(1))?;
        Ok(client)
    }

    /// The seconds that each repetition took.
    pub fn time(&mut self, order: &Order) -> Result<Vec<f64>> {
        self.begin(order)?;
        self.collect()
    }

    pub fn begin(&mut self, order: &Order) -> Result<()> {
        self.0.send(&(serde_json::to_string(order)? + "\n"));
        Ok(())
    }

    pub fn collect(&mut self) -> Result<Vec<f64>> {
        Ok(serde_json::from_str(&self.0.read_line())?)
    }

    pub fn finish(self) {
        self.0.wait().succeeds();
    }
}

/// Starts a client under each wrapper.
pub fn line_up(lab: &Lab, wrappers: &[Wrapper]) -> Result<Vec<Client>> {
    let ready = |wrapper| Client::ready(lab, wrapper);
    wrappers.iter().map(ready).collect()
}

/// Has the clients carry `order` out in turns, ends them, and returns the median seconds of each.
pub fn race(mut clients: Vec<Client>, rounds: usize, order: &Order) -> Result<Vec<f64>> {
    let medians = take_turns(clients.len(), rounds, |turn| clients[turn].time(order));
    for client in clients {
        client.finish();
    }
    medians
}

/// The median seconds of each command from start to exit, run in turns.
pub fn time_commands(lab: &Lab, commands: &[Vec<String>], rounds: usize) -> Result<Vec<f64>> {
    let mut shell = Client::spawn(lab, &Wrapper::none());
    let run = |turn: usize| shell.time(&Task::Start(commands[turn].clone()).times(1));
    let medians = take_turns(commands.len(), rounds, run);
    shell.finish();
    medians
}

/// The median of each contender's samples. One more round comes first, to warm up.
///
/// Every other round runs backwards, so that no contender always follows the same one.
pub fn take_turns(
    contenders: usize,
    rounds: usize,
    mut turn: impl FnMut(usize) -> Result<Vec<f64>>,
) -> Result<Vec<f64>> {
    let mut samples = vec![Vec::new(); contenders];
    for round in 0..=rounds {
        let mut order = Vec::from_iter(0..contenders);
        order.rotate_left(round / 2 % contenders);
        if round % 2 == 1 {
            order.reverse();
        }
        for contender in order {
            let taken = turn(contender)?;
            if round > 0 {
                samples[contender].extend(taken);
            }
        }
    }
    Ok(samples.into_iter().map(median).collect())
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    (samples[(samples.len() - 1) / 2] + samples[samples.len() / 2]) / 2.0
}

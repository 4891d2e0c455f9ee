//! The wrappers that are compared, and clients that take turns under them.

use anyhow::Result;
use fence_lab::{Lab, Running};

use crate::client::{Order, Task};
use crate::stage::{BENCH, NODE, SANDBOX_RUNTIME, SINK, WEB};

/// The words that a user types before a command.
#[derive(Clone)]
pub struct Wrapper(Vec<String>);

impl Wrapper {
    /// No fence, fence and sandbox-runtime, in the order of the table's columns.
    pub fn all() -> [Self; 3] {
        [Self::none(), Self::fence(), Self::sandbox_runtime()]
    }

    pub fn none() -> Self {
        Self(Vec::new())
    }

    pub fn fence() -> Self {
        Self::fence_with(&format!("--allow {WEB} --allow {SINK}"))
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

/// A client that alice started under a wrapper.
pub struct Client(Running);

impl Client {
    pub fn spawn(lab: &Lab, wrapper: &Wrapper) -> Self {
        Self(lab.command(wrapper.around(&[BENCH, "client"])).spawn())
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
    clients.into_iter().for_each(Client::finish);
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

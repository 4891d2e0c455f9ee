//! The program that runs under each wrapper. It does the timing, so that no figure includes the lab's.

use std::io::{BufRead, BufReader};
use std::net::{TcpStream, ToSocketAddrs};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::http::Request;
use crate::stage::{ADDRESSES_A_NAME, BULK_BYTES, SINK, WEB, pin_name};

/// A line of the client's input. The answer is a line with the seconds that each repetition took.
#[derive(Clone, Serialize, Deserialize)]
pub struct Order {
    pub task: Task,
    pub times: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Task {
    /// Run this command to its end.
    Start(Vec<String>),
    /// Run this command. The clock stops when it has printed a line.
    FirstLine(Vec<String>),
    /// Fetch a small file on a new connection.
    Request,
    Download,
    Upload,
    /// Look the web server's name up with `getaddrinfo`.
    Lookup,
    /// Open a connection to the web server.
    Connect,
    /// Look up a name that has not been looked up yet.
    Pin,
    /// Have curl fetch a small file below `$URL`, on a connection that is open already.
    FirstByte,
}

impl Task {
    pub fn times(self, times: usize) -> Order {
        Order { task: self, times }
    }
}

pub fn serve() -> Result<()> {
    for line in std::io::stdin().lines() {
        let seconds = carry_out(serde_json::from_str(&line?)?)?;
        println!("{}", serde_json::to_string(&seconds)?);
    }
    Ok(())
}

fn carry_out(Order { task, times }: Order) -> Result<Vec<f64>> {
    let send = |mut request: Request| time(times, |_| request.send());
    match task {
        Task::Start(words) => time(times, |_| run(&words)),
        Task::FirstLine(words) => (0..times).map(|_| until_first_line(&words)).collect(),
        Task::Request => send(Request::new(WEB, "/small", 0)?),
        Task::Download => send(Request::new(WEB, "/bulk", 0)?),
        Task::Upload => send(Request::new(SINK, "/bulk", BULK_BYTES)?),
        Task::Lookup => time(times, |_| look_up(WEB, 1)),
        Task::Connect => {
            let peer = Request::new(WEB, "/", 0)?.peer;
            time(times, |_| Ok(TcpStream::connect(peer)?))
        }
        Task::Pin => time(times, |number| look_up(&pin_name(number), ADDRESSES_A_NAME)),
        Task::FirstByte => first_bytes(times),
    }
}

/// What `work` returns is dropped after the clock stops.
fn time<T>(times: usize, mut work: impl FnMut(usize) -> Result<T>) -> Result<Vec<f64>> {
    let once = |number| {
        let start = Instant::now();
        let _kept = work(number)?;
        Ok(start.elapsed().as_secs_f64())
    };
    (0..times).map(once).collect()
}

fn run(words: &[String]) -> Result<()> {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    let status = command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .status()?;
    ensure!(status.success(), "`{}` failed: {status}", words.join(" "));
    Ok(())
}

fn until_first_line(words: &[String]) -> Result<f64> {
    let mut command = Command::new(&words[0]);
    command
        .args(&words[1..])
        .stdin(Stdio::null())
        .stdout(Stdio::piped());
    let start = Instant::now();
    let mut child = command.spawn()?;
    let mut output = BufReader::new(child.stdout.take().context("there is no pipe")?);
    let length = output.read_line(&mut String::new())?;
    let seconds = start.elapsed().as_secs_f64();
    let status = child.wait()?;
    ensure!(
        status.success() && length > 0,
        "`{}` failed: {status}",
        words.join(" ")
    );
    Ok(seconds)
}

/// curl takes these times itself. Its first request opens the connection, and is left out.
fn first_bytes(times: usize) -> Result<Vec<f64>> {
    let url = format!("{}/small?[0-{times}]", std::env::var("URL")?);
    let mut curl = Command::new("curl");
    curl.args([
        "-fsS",
        "--fail-early",
        "-w",
        "%{stderr}%{time_starttransfer}\n",
        &url,
    ]);
    let output = curl
        .arg("--oauth2-bearer")
        .arg(std::env::var("KEY")?)
        .output()?;
    let lines = String::from_utf8(output.stderr)?;
    ensure!(output.status.success(), "curl failed: {lines}");
    lines
        .lines()
        .skip(1)
        .map(|line| Ok(line.parse()?))
        .collect()
}

fn look_up(name: &str, expected: usize) -> Result<()> {
    let found = (name, 0).to_socket_addrs()?.count();
    ensure!(
        found == expected,
        "{name} has {found} addresses, not {expected}"
    );
    Ok(())
}

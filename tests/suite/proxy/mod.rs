//! fence's own proxy: under `--proxy`, and in front of a company's.

mod clients;
mod company;
mod rules;
mod wire;

use std::net::{IpAddr, SocketAddr};

use fence_lab::*;

const STRICT: &str = "--proxy --allow allowed.test";
pub const LOGIN: &str = "carol:hunter2";

/// Debian's tinyproxy, which wants [`LOGIN`].
pub struct Company<'lab> {
    lab: &'lab Lab,
    at: SocketAddr,
    log: String,
    _server: Running,
}

impl<'lab> Company<'lab> {
    pub fn start(lab: &'lab Lab, address: IpAddr) -> Self {
        let config = format!("/tmp/{address}.conf");
        let log = format!("/tmp/{address}.log");
        let login = LOGIN.replace(':', " ");
        lab.write(&log, "");
        lab.write(
            &config,
            format!("Listen {address}\nPort 3128\nLogFile \"{log}\"\nBasicAuth {login}\n"),
        );
        let server = lab
            .command(["tinyproxy", "-d", "-c", &config])
            .by(Who::Root);
        let server = if address.is_loopback() {
            server.spawn()
        } else {
            server.on_far_side().spawn()
        };
        eventually("tinyproxy listens", || {
            lab.read(&log).contains("Accepting connections")
        });
        Self {
            lab,
            at: (address, 3128).into(),
            log,
            _server: server,
        }
    }

    pub fn url(&self) -> String {
        format!("http://{LOGIN}@{}", self.at)
    }

    /// The first line of each request that it got.
    pub fn requests(&self) -> Vec<String> {
        let request = |line: &str| {
            let (_, rest) = line.split_once("Request (file descriptor")?;
            Some(rest.split_once("): ")?.1.to_owned())
        };
        self.lab
            .read(&self.log)
            .lines()
            .filter_map(request)
            .collect()
    }
}

/// Runs Python with `proxy(bytes)`, which connects to fence's proxy and sends them, `tunnel(target)`
/// and `rest(socket)`, which reads to the end.
fn python<'lab>(lab: &'lab Lab, script: &str) -> Job<'lab> {
    let prelude = include_str!("../programs/proxy_client.py");
    lab.write("client.py", format!("{prelude}\n{script}\n"));
    lab.command(["python3", "-u", "client.py"])
}

//! `fence attach` and `fence detach`.

mod control;
mod fleet;
mod host;
mod namespaces;
mod one_target;
mod open_connections;
mod origins;
mod restarts;
mod targets;
mod tools;

use std::fs;
use std::path::PathBuf;

use fence_lab::receipt::Receipt;
use fence_lab::*;
use serde_json::Value;

/// A shell in a cgroup of its own that runs each line sent to it, as a service would go on working.
struct Service {
    shell: Running,
    cgroup: PathBuf,
    steps: u32,
}

impl Service {
    fn start(lab: &Lab, wrapper: &str) -> Self {
        Self::start_in(lab, "system.slice/app.service", wrapper)
    }

    fn start_in(lab: &Lab, cgroup: &str, wrapper: &str) -> Self {
        let cgroup = lab.cgroup_root().join(cgroup);
        fs::create_dir_all(&cgroup).unwrap();
        let script = format!(
            "echo 0 >'{}/cgroup.procs'; exec {wrapper} bash",
            cgroup.display()
        );
        let mut service = Self {
            shell: lab.sh(script).by(Who::Root).spawn(),
            cgroup,
            steps: 0,
        };
        service.gives("echo up", "up");
        service
    }

    /// Ends the shell and removes its cgroup, as systemd does when a unit stops.
    fn stop(self) {
        self.shell.wait();
        eventually("the cgroup is removed", || {
            fs::remove_dir(&self.cgroup).is_ok()
        });
    }

    /// Opens a connection to an echo server, as the shell's descriptor `number`.
    fn connects(&mut self, number: u8, host: impl std::fmt::Display, port: u16) {
        self.shell
            .send(&format!("exec {number}<>/dev/tcp/{host}/{port}\n"));
        self.is_connected(number);
    }

    fn is_connected(&mut self, number: u8) {
        self.gives(
            &format!("echo still >&{number}; head -1 <&{number}"),
            "still",
        );
    }

    /// Waits for the connection to be ended, without sending on it.
    fn is_cut_off(&mut self, number: u8) {
        self.gives(
            &format!("head -1 <&{number} 2>/dev/null; echo ended"),
            "ended",
        );
    }

    /// Runs `command`, and waits for it to print `expected` and nothing else.
    fn gives(&mut self, command: &str, expected: &str) {
        self.steps += 1;
        let step = self.steps;
        self.shell.send(&format!("echo \"{step}<$({command})>\"\n"));
        self.shell.expect(&format!("{step}<{expected}>"));
    }
}

fn attach(lab: &Lab, flags: &str) -> Running {
    let mut fence = lab
        .fence(format!("attach {flags} --receipt /tmp/attached.json"))
        .by(Who::Root)
        .spawn();
    fence.expect_on_stderr("fence: attached to");
    fence
}

fn detach(fence: Running) -> Receipt {
    fence.signal(Signal::SIGTERM);
    fence.wait().succeeds();
    Receipt::read("/tmp/attached.json")
}

/// The origin of each denial of `host`.
fn origins(receipt: &Receipt, host: &str) -> Vec<Value> {
    let rows = receipt.json["denials"].as_array().unwrap().iter();
    let of_host = rows.filter(|row| row["host"] == host || row["address"] == host);
    of_host.map(|row| row["origin"].clone()).collect()
}

/// Runs `fence` as root.
fn as_root(lab: &Lab, arguments: &str) -> Output {
    lab.fence(arguments).by(Who::Root).run()
}

/// Each event of the file at `path`.
fn events(lab: &Lab, path: &str) -> Vec<Value> {
    let text = lab.read(path);
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

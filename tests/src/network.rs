//! Two network namespaces and the veth between them. Neither has any other link.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::process::{Command, Stdio};

use nix::sched::{CloneFlags, setns, unshare};

use crate::{GATEWAY, GATEWAY_V6, HOST, HOST_V6};

pub(crate) struct Network {
    far: File,
}

impl Network {
    /// Creates both sides, and leaves the calling thread on the near one.
    pub fn enter() -> Self {
        new_namespace();
        sysctl("ipv4/ping_group_range", "0 65535");
        Self::connect()
    }

    /// Gives the calling thread's network namespace a veth to a new far side.
    pub fn connect() -> Self {
        let far = std::thread::spawn(|| {
            let far = new_namespace();
            // The far side's servers bind addresses that it owns only by route.
            sysctl("ipv6/ip_nonlocal_bind", "1");
            far
        });
        let far = far.join().expect("create the far side");
        let far_path = format!("/proc/{}/fd/{}", std::process::id(), far.as_raw_fd());
        ip(&format!(
            "link add eth0 type veth peer name far0 netns {far_path}
             link set lo up
             link set eth0 up
             address add {HOST}/24 dev eth0
             address add {HOST_V6}/64 dev eth0 nodad
             route add default via {GATEWAY}
             route add default via {GATEWAY_V6}"
        ));
        let network = Self { far };
        network.on_far_side(|| {
            ip(&format!(
                "link set lo up
                 link set far0 up
                 address add {GATEWAY}/24 dev far0
                 address add {GATEWAY_V6}/64 dev far0 nodad
                 route add local 198.51.100.0/24 dev lo
                 route add local 203.0.113.0/24 dev lo
                 route add local 2001:db8:2::/64 dev lo"
            ));
        });
        network
    }

    pub fn on_far_side<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        std::thread::scope(|scope| {
            let worker = scope.spawn(|| {
                setns(&self.far, CloneFlags::CLONE_NEWNET).expect("enter the far side");
                work()
            });
            worker
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }
}

fn new_namespace() -> File {
    unshare(CloneFlags::CLONE_NEWNET).expect("create a network namespace");
    // Addresses work at once, and an idle link is silent.
    sysctl("ipv6/conf/default/accept_dad", "0");
    sysctl("ipv6/conf/default/router_solicitations", "0");
    File::open("/proc/thread-self/ns/net").expect("open the network namespace")
}

/// Sets a value for the calling thread's network namespace only.
fn sysctl(name: &str, value: &str) {
    fs::write(format!("/proc/sys/net/{name}"), value)
        .unwrap_or_else(|error| panic!("cannot set {name}: {error}"));
}

fn ip(script: &str) {
    let mut ip = Command::new("/bin/ip")
        .args(["-batch", "-"])
        .stdin(Stdio::piped())
        .spawn()
        .expect("run ip");
    writeln!(ip.stdin.take().expect("a pipe"), "{script}").expect("write to ip");
    assert!(
        ip.wait().expect("wait for ip").success(),
        "ip refused:\n{script}"
    );
}

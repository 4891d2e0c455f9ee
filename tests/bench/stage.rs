//! The lab that every row is measured in: its servers, and the programs brought in from outside.

use std::fmt::Write;
use std::fs::{self, File};
use std::net::{IpAddr, Ipv6Addr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context, Result};
use fence_lab::servers::Gitea;
use fence_lab::{ALICE, ALLOWED, Lab, Programs, Who, eventually, spare};
use rustix::fs::CWD;
use rustix::mount::{
    MountFlags, MoveMountFlags, OpenTreeFlags, mount_remount, move_mount, open_tree,
};

use crate::{Args, http};

/// This program, inside the lab.
pub const BENCH: &str = "/usr/local/bin/lab-bench";
const NGINX: &str = "/opt/nginx";
pub const NODE: &str = "/opt/node";
pub const SANDBOX_RUNTIME: &str = "/opt/sandbox-runtime";
pub const SANDLOCK: &str = "/opt/sandlock";
pub const NONO: &str = "/opt/nono";
/// A copy of fence with no set-user-ID helper beside it.
pub const FENCE_WITH_SUDO: &str = "/opt/fence";
/// The build to compare with, if there is one.
pub const EARLIER_FENCE: &str = "/opt/earlier/fence";
/// The only one of the machine's directories that the lab can write.
pub const SCRATCH: &str = "/opt/scratch";

/// nginx.
pub const WEB: &str = "allowed.test";
/// The server that takes uploads.
pub const SINK: &str = "sink.test";
/// What every wrapper allows.
pub const HOSTS: [&str; 3] = [WEB, SINK, Gitea::HOST];
pub const BULK_BYTES: u64 = 32 << 20;

/// Every name below this one has [`ADDRESSES_A_NAME`] addresses of its own.
pub const PIN_DOMAIN: &str = "pins.test";
pub const PIN_NAMES: usize = 5_000;
pub const ADDRESSES_A_NAME: usize = 10;

const SINK_ADDRESS: IpAddr = spare(20);
const DNSMASQ: IpAddr = spare(54);

pub fn set(args: &Args) -> Result<Lab> {
    // The lab has no way to the machine's files, so these are taken along.
    let trees = [
        (detach(&args.nginx)?, NGINX),
        (detach(&args.node)?, NODE),
        (detach(&args.sandbox_runtime)?, SANDBOX_RUNTIME),
        (detach(&args.sandlock)?, SANDLOCK),
        (detach(&args.nono)?, NONO),
    ];
    let scratch = detach(&args.scratch)?;
    let earlier = args.earlier.as_deref().map(read_build).transpose()?;
    let lab = Lab::with_programs(&Programs {
        fence: args.fence.clone(),
        helper: args.fence.with_file_name("fence-helper"),
        ..Programs::beside_this_one()
    });
    for (tree, at) in trees {
        attach(tree, at)?;
        mount_remount(at, MountFlags::BIND | MountFlags::RDONLY, "")?;
    }
    attach(scratch, SCRATCH)?;
    if let Some(build) = earlier {
        install_earlier(&lab, build);
    }
    lab.install_set_user_id_helper();
    let install = format!(
        "cd /usr/local/bin; chgrp {} fence-helper; chmod 4750 fence-helper; cp fence {FENCE_WITH_SUDO}",
        ALICE.uid
    );
    lab.command(["sh", "-ec", &install])
        .by(Who::Root)
        .run()
        .succeeds();
    fs::copy("/proc/self/exe", BENCH).context("cannot copy the client into the lab")?;

    // Sockets in TIME_WAIT would make each turn slower than the one before.
    let no_time_wait = || fs::write("/proc/sys/net/ipv4/tcp_max_tw_buckets", "0");
    no_time_wait()?;
    lab.on_far_side(no_time_wait)?;

    start_dnsmasq(&lab)?;
    start_nginx(&lab)?;
    let listener = lab.on_far_side(|| TcpListener::bind((SINK_ADDRESS, 80)))?;
    std::thread::spawn(move || http::sink(&listener));

    let settings = serde_json::json!({
        "network": { "allowedDomains": HOSTS, "deniedDomains": [] },
        "filesystem": { "denyRead": [], "allowWrite": ["."], "denyWrite": [] },
    });
    let path = Path::new(ALICE.home).join(".srt-settings.json");
    lab.write(path, settings.to_string());
    Ok(lab)
}

pub fn pin_name(number: usize) -> String {
    format!("n{number}.{PIN_DOMAIN}")
}

/// `fence`, and the `fence-helper` beside it.
fn read_build(fence: &Path) -> Result<[File; 2]> {
    let open =
        |path: &Path| File::open(path).with_context(|| format!("cannot read {}", path.display()));
    Ok([open(fence)?, open(&fence.with_file_name("fence-helper"))?])
}

fn install_earlier(lab: &Lab, [fence, helper]: [File; 2]) {
    for (file, suffix, mode) in [(fence, "", "755"), (helper, "-helper", "4750")] {
        let install = format!(
            "install -D -g {} -m {mode} /dev/stdin {EARLIER_FENCE}{suffix}",
            ALICE.uid
        );
        lab.sh(install).by(Who::Root).stdin(file).run().succeeds();
    }
}

fn detach(directory: &Path) -> Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    open_tree(CWD, directory, flags).with_context(|| format!("cannot bind {}", directory.display()))
}

fn attach(tree: OwnedFd, at: &str) -> Result<()> {
    fs::create_dir_all(at)?;
    move_mount(tree, "", CWD, at, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)
        .with_context(|| format!("cannot mount the lab's {at}"))
}

/// The lab's own resolver records every query, and would be too easy to beat.
fn start_dnsmasq(lab: &Lab) -> Result<()> {
    let mut hosts = format!("{ALLOWED} {WEB}\n{SINK_ADDRESS} {SINK}\n");
    writeln!(hosts, "{} {}", Gitea::ADDRESS, Gitea::HOST)?;
    for number in 0..PIN_NAMES * ADDRESSES_A_NAME {
        let address = Ipv6Addr::new(0x2001, 0xdb8, 2, 0, 0, 0, 1, number.try_into()?);
        writeln!(hosts, "{address} {}", pin_name(number / ADDRESSES_A_NAME))?;
    }
    lab.write("/srv/names", hosts);
    lab.write(
        "/etc/dnsmasq.conf",
        format!(
            "listen-address={DNSMASQ}\nbind-interfaces\nno-resolv\nno-hosts\nlocal=/test/\n\
             addn-hosts=/srv/names\nlocal-ttl=300\nuser=root\ngroup=root\n"
        ),
    );
    lab.write("/etc/resolv.conf", format!("nameserver {DNSMASQ}\n"));
    start_daemon(lab, "dnsmasq", DNSMASQ, 53);
    Ok(())
}

fn start_nginx(lab: &Lab) -> Result<()> {
    lab.write("/srv/www/small", "hello\n");
    File::create("/srv/www/bulk")?.set_len(BULK_BYTES)?;
    fs::create_dir_all("/var/lib/nginx")?;
    let pem = lab.certificate_file(WEB);
    lab.write(
        "/etc/nginx/nginx.conf",
        format!(
            "user bob;
             pid /run/nginx.pid;
             error_log /srv/nginx.log;
             events {{ worker_connections 1000; }}
             http {{
                 access_log off;
                 sendfile on;
                 root /srv/www;
                 server {{ listen {ALLOWED}:80 backlog=4096; }}
                 server {{ listen {ALLOWED}:443 ssl; ssl_certificate {pem}; ssl_certificate_key {pem}; }}
             }}"
        ),
    );
    let command = format!("{NGINX}/nginx -e /srv/nginx.log");
    start_daemon(lab, &command, ALLOWED, 80);
    Ok(())
}

fn start_daemon(lab: &Lab, command: &str, address: IpAddr, port: u16) {
    let script = format!("ip address add {address} dev lo && {command}");
    lab.sh(script).by(Who::Root).on_far_side().run().succeeds();
    eventually(&format!("`{command}` listens"), || {
        TcpStream::connect((address, port)).is_ok()
    });
}

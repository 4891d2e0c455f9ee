//! OpenSSH's real server, on the far side.

use std::net::IpAddr;

use crate::{ALICE, Lab, Who};

const LOG: &str = "/var/lib/sshd.log";

/// An ssh server that alice can log in to, as herself, with the key in her `~/.ssh`.
pub struct Ssh<'lab>(&'lab Lab);

impl Lab {
    pub fn ssh(&self, address: IpAddr, port: u16) -> Ssh<'_> {
        let keygen = "ssh-keygen -q -t ed25519 -N '' -f";
        self.sh(format!(
            "mkdir -p ~/.ssh && cd ~/.ssh && {keygen} id_ed25519 && cp id_ed25519.pub authorized_keys"
        ))
        .run()
        .succeeds();
        self.write(
            "/etc/ssh/sshd_config",
            format!("ListenAddress {address}\nPort {port}\nHostKey /etc/ssh/key\nPidFile none\n"),
        );
        let setup = self.sh(format!("mkdir -p /run/sshd && {keygen} /etc/ssh/key"));
        setup.by(Who::Root).run().succeeds();
        self.write(
            format!("{}/.ssh/known_hosts", ALICE.home),
            format!("* {}", self.read("/etc/ssh/key.pub")),
        );

        self.write(LOG, "");
        let daemon = self.command(["/usr/sbin/sshd", "-E", LOG]);
        daemon.by(Who::Root).on_far_side().run().succeeds();
        crate::eventually("sshd listens", || {
            self.read(LOG).contains("Server listening")
        });
        Ssh(self)
    }
}

impl Ssh<'_> {
    /// How many logins it has accepted.
    pub fn logins(&self) -> usize {
        self.0.read(LOG).matches("Accepted publickey").count()
    }
}

//! OpenSSH's real server, on the far side.

use std::net::IpAddr;

use crate::{ALICE, Lab, Who};

/// An ssh server that alice can log in to, as herself, with the key in `~/.ssh/id_ed25519`.
pub struct Ssh<'lab> {
    lab: &'lab Lab,
    log: String,
}

impl Lab {
    pub fn ssh(&self, address: IpAddr, port: u16) -> Ssh<'_> {
        if !std::path::Path::new("/etc/ssh").exists() {
            self.set_up_ssh();
        }
        let log = format!("/var/lib/sshd-{address}-{port}.log");
        self.write(&log, "");
        let daemon = format!("/usr/local/sbin/sshd -E {log} -p {port} -o ListenAddress={address}");
        self.sh(daemon).by(Who::Root).on_far_side().run().succeeds();
        crate::eventually("sshd listens", || {
            self.read(&log).contains("Server listening")
        });
        Ssh { lab: self, log }
    }

    fn set_up_ssh(&self) {
        let keygen = "ssh-keygen -q -t ed25519 -N '' -f";
        self.write(
            "/etc/ssh/sshd_config",
            "HostKey /etc/ssh/key\nPidFile none\n",
        );
        let server = self.sh(format!("mkdir /run/sshd && {keygen} /etc/ssh/key"));
        server.by(Who::Root).run().succeeds();

        let known = format!("* {}", self.read("/etc/ssh/key.pub"));
        self.write(format!("{}/.ssh/known_hosts", ALICE.home), known);
        let client =
            format!("cd ~/.ssh && {keygen} id_ed25519 && cp id_ed25519.pub authorized_keys");
        self.sh(client).run().succeeds();
    }
}

impl Ssh<'_> {
    /// How many logins it has accepted.
    pub fn logins(&self) -> usize {
        self.lab
            .read(&self.log)
            .matches("Accepted publickey")
            .count()
    }
}

//! The lab's users and configuration files.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::PathBuf;

use crate::RESOLVER;

pub const HOSTNAME: &str = "labhost";

/// A user of the lab. Its group has the same name and number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Account {
    pub name: &'static str,
    pub uid: u32,
    pub home: &'static str,
}

pub const ROOT: Account = account("root", 0, "/root");
/// May run anything through sudo with no password, and is also in the group `staff`.
pub const ALICE: Account = account("alice", 41000, "/home/alice");
/// Has no sudo right.
pub const BOB: Account = account("bob", 41001, "/home/bob");
const SSHD: Account = account("sshd", 41002, "/var/empty");

const fn account(name: &'static str, uid: u32, home: &'static str) -> Account {
    Account { name, uid, home }
}

impl Account {
    /// Where this user's jobs start.
    pub fn project(&self) -> PathBuf {
        PathBuf::from(self.home).join("project")
    }

    pub fn runtime_directory(&self) -> PathBuf {
        format!("/run/user/{}", self.uid).into()
    }
}

/// Debian's defaults, and one rule.
const SUDOERS: &str = "\
Defaults env_reset
Defaults secure_path=\"/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin\"
Defaults use_pty
root ALL=(ALL:ALL) ALL
alice ALL=(ALL:ALL) NOPASSWD: ALL
@includedir /etc/sudoers.d
";

/// No password is ever right, and asking for one waits for input as usual.
const PAM: &str = "\
auth required pam_unix.so
account required pam_permit.so
session required pam_permit.so
";

/// Fills `/etc` and the home directories of the root that the thread is in.
pub(crate) fn populate() {
    let write = |name: &str, text: &str| {
        fs::write(format!("/etc/{name}"), text).expect("write to the lab's /etc");
    };
    let lines = |line: fn(Account) -> String| [ROOT, ALICE, BOB, SSHD].map(line).concat();
    write(
        "passwd",
        &lines(|Account { name, uid, home }| format!("{name}:x:{uid}:{uid}::{home}:/bin/sh\n")),
    );
    let groups = lines(|Account { name, uid, .. }| format!("{name}:x:{uid}:\n"));
    write("group", &format!("{groups}staff:x:41050:alice\n"));
    write(
        "shadow",
        &lines(|Account { name, .. }| format!("{name}:*:20000::::::\n")),
    );
    write("sudoers", SUDOERS);
    write("pam.d/sudo", PAM);
    write(
        "nsswitch.conf",
        "passwd: files\ngroup: files\nshadow: files\nhosts: files dns\n",
    );
    write("resolv.conf", &format!("nameserver {RESOLVER}\n"));
    write("hostname", &format!("{HOSTNAME}\n"));
    write(
        "hosts",
        &format!("127.0.0.1 localhost\n::1 localhost\n127.0.1.1 {HOSTNAME}\n"),
    );
    for secret in ["/etc/shadow", "/etc/sudoers"] {
        fs::set_permissions(secret, Permissions::from_mode(0o440)).expect("restrict a file");
    }

    for user in [ROOT, ALICE, BOB] {
        for directory in [user.home.into(), user.project(), user.runtime_directory()] {
            fs::create_dir_all(&directory).expect("create a user's directory");
            fs::set_permissions(&directory, Permissions::from_mode(0o700)).expect("restrict it");
            chown(&directory, Some(user.uid), Some(user.uid)).expect("hand it to the user");
        }
    }
}

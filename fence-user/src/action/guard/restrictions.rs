//! Keeps a job's steps from becoming root, and from using the runner's processes, which are not fenced.
//!
//! None of this outlasts a reboot, so a crash cannot lock a machine's user out for good.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use fence_common::engines::EngineFacts;
use fence_wire::helper::SparedProcess;

use super::runner::Runner;
use crate::action::lockdown::{Lockdown, SUDOERS_FILE};

/// sudo reads its files in the order of their names, and the last rule that matches decides.
const SUDOERS_LINK: &str = "/etc/sudoers.d/zzzz-fence-lockdown";
/// Whoever can use this can become root, as with a container engine's.
const LIBVIRT_SOCKET: &str = "/run/libvirt/libvirt-sock";
const PTRACE_SCOPE: &str = "/proc/sys/kernel/yama/ptrace_scope";

/// Undone when dropped.
#[derive(Default)]
pub(super) struct Restrictions {
    has_sudoers_rule: bool,
    /// The sockets that were closed, each with the permissions that it had.
    sockets: Vec<(&'static str, Permissions)>,
    has_raised_ptrace_scope: bool,
}

impl Restrictions {
    pub fn apply(runner: &Runner, lockdown: Option<Lockdown>) -> Result<Self> {
        let mut applied = Self::default();
        applied.keep_debuggers_from(runner)?;
        if lockdown.is_some() {
            applied.take_sudo(runner)?;
        }
        if lockdown == Some(Lockdown::Full) {
            applied.close_engine_sockets()?;
        }
        Ok(applied)
    }

    /// A step has the same user as the runner, and so could load code into it with a debugger, or
    /// through the endpoints that .NET opens for one.
    fn keep_debuggers_from(&mut self, runner: &Runner) -> Result<()> {
        if fs::read_to_string(PTRACE_SCOPE).is_ok_and(|scope| scope.trim() == "0") {
            fs::write(PTRACE_SCOPE, "1").context("cannot raise kernel.yama.ptrace_scope")?;
            self.has_raised_ptrace_scope = true;
        }
        for SparedProcess {
            pid,
            start_time: start,
        } in &runner.processes
        {
            let process = procfs::process::Process::new(*pid as i32)?;
            let temporary = process.environ()?.remove(std::ffi::OsStr::new("TMPDIR"));
            let temporary = temporary.map_or("/tmp".into(), PathBuf::from);
            for name in [
                format!("dotnet-diagnostic-{pid}-{start}-socket"),
                format!("clr-debug-pipe-{pid}-{start}-in"),
                format!("clr-debug-pipe-{pid}-{start}-out"),
            ] {
                let _ = fs::remove_file(temporary.join(name));
            }
        }
        Ok(())
    }

    fn take_sudo(&mut self, runner: &Runner) -> Result<()> {
        let user = &runner.user;
        ensure!(
            !user.uid.is_root(),
            "a lockdown cannot hold, since the runner is root: run it as another user, or remove the lockdown"
        );
        self.has_sudoers_rule = true;
        fs::write(
            SUDOERS_FILE,
            format!(
                "User_Alias FENCE_LOCKDOWN = #{}\nFENCE_LOCKDOWN ALL=(ALL:ALL) !ALL\n",
                user.uid
            ),
        )?;
        fs::set_permissions(SUDOERS_FILE, Permissions::from_mode(0o440))?;
        let _ = fs::remove_file(SUDOERS_LINK);
        symlink(SUDOERS_FILE, SUDOERS_LINK)
            .with_context(|| format!("cannot make {SUDOERS_LINK}"))?;
        let mut check = fence_sys::program::command("sudo")?;
        check.args(["-n", "-l", "-U", &user.name, "/bin/sh"]);
        check.stdout(Stdio::null());
        let has_sudo = check.status().context("cannot run sudo")?.success();
        ensure!(
            !has_sudo,
            "{} still has sudo: in /etc/sudoers, move their rule above the line that includes /etc/sudoers.d",
            user.name
        );
        Ok(())
    }

    fn close_engine_sockets(&mut self) -> Result<()> {
        let of_engines = EngineFacts::all().filter_map(|engine| engine.root_socket);
        for socket in of_engines.chain([LIBVIRT_SOCKET]) {
            if let Ok(before) = Path::new(socket).metadata() {
                self.sockets.push((socket, before.permissions()));
                fs::set_permissions(socket, Permissions::from_mode(0o000))
                    .with_context(|| format!("cannot close {socket}"))?;
            }
        }
        Ok(())
    }
}

impl Drop for Restrictions {
    fn drop(&mut self) {
        for (socket, permissions) in self.sockets.drain(..) {
            let _ = fs::set_permissions(socket, permissions);
        }
        if self.has_sudoers_rule {
            let _ = fs::remove_file(SUDOERS_LINK);
            let _ = fs::remove_file(SUDOERS_FILE);
        }
        if self.has_raised_ptrace_scope {
            let _ = fs::write(PTRACE_SCOPE, "0");
        }
    }
}

//! Keeps a job's steps from becoming root, and from using the runner's processes, which are not fenced.
//!
//! None of this outlasts a reboot, so a crash cannot lock a machine's user out for good.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use fence_common::engines::EngineFacts;
use fence_sys::mount::{Extent, make_read_only};
use fence_wire::helper::SparedProcess;
use rustix::fs::CWD;
use rustix::mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree};

use super::changes::{Change, Changes};
use super::root_paths;
use super::runner::Runner;
use crate::action::lockdown::{Lockdown, SUDOERS_FILE};

/// sudo reads its files in the order of their names, and the last rule that matches decides.
const SUDOERS_LINK: &str = "/etc/sudoers.d/zzzz-fence-lockdown";
/// Whoever can use this can become root, as with a container engine's.
const LIBVIRT_SOCKET: &str = "/run/libvirt/libvirt-sock";
const PTRACE_SCOPE: &str = "/proc/sys/kernel/yama/ptrace_scope";
/// Where cron and at keep what they are to run later, when the fence may be gone.
const SPOOLS: [&str; 2] = ["/var/spool/cron", "/var/spool/at"];

pub(super) fn apply(
    runner: &Runner,
    lockdown: Option<Lockdown>,
    changes: &mut Changes,
) -> Result<()> {
    keep_debuggers_from(runner, changes)?;
    if lockdown.is_some() {
        take_sudo(runner, changes)?;
    }
    if lockdown == Some(Lockdown::Full) {
        close_engine_sockets(changes)?;
        let spools = SPOOLS
            .into_iter()
            .map(PathBuf::from)
            .filter(|it| it.is_dir());
        for directory in root_paths::to_close(&runner.user).into_iter().chain(spools) {
            mount_read_only(&directory, changes)
                .with_context(|| format!("cannot make {} read-only", directory.display()))?;
        }
    }
    Ok(())
}

/// A step has the same user as the runner, and so could load code into it with a debugger, or
/// through the endpoints that .NET opens for one.
fn keep_debuggers_from(runner: &Runner, changes: &mut Changes) -> Result<()> {
    if let Ok(before) = fs::read_to_string(PTRACE_SCOPE)
        && before.trim() == "0"
    {
        let path = PTRACE_SCOPE.into();
        changes.note(Change::Contents { path, before })?;
        fs::write(PTRACE_SCOPE, "1").context("cannot raise kernel.yama.ptrace_scope")?;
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

fn take_sudo(runner: &Runner, changes: &mut Changes) -> Result<()> {
    let user = &runner.user;
    ensure!(
        !user.uid.is_root(),
        "a lockdown cannot hold, since the runner is root: run it as another user, or give the action `lockdown: false`"
    );
    changes.note(Change::Created(SUDOERS_FILE.into()))?;
    changes.note(Change::Created(SUDOERS_LINK.into()))?;
    // With NOPASSWD, sudo says that the command is not allowed, and not that it needs a password.
    let rule = format!(
        "User_Alias FENCE_LOCKDOWN = #{}\nFENCE_LOCKDOWN ALL=(ALL:ALL) NOPASSWD: !ALL\n",
        user.uid
    );
    fs::write(SUDOERS_FILE, rule)?;
    fs::set_permissions(SUDOERS_FILE, Permissions::from_mode(0o440))?;
    let _ = fs::remove_file(SUDOERS_LINK);
    symlink(SUDOERS_FILE, SUDOERS_LINK).with_context(|| format!("cannot make {SUDOERS_LINK}"))?;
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

fn close_engine_sockets(changes: &mut Changes) -> Result<()> {
    let of_engines = EngineFacts::all().filter_map(|engine| engine.root_socket);
    for socket in of_engines.chain([LIBVIRT_SOCKET]) {
        if let Ok(metadata) = Path::new(socket).metadata() {
            changes.note(Change::Mode {
                path: socket.into(),
                before: metadata.permissions().mode(),
            })?;
            fs::set_permissions(socket, Permissions::from_mode(0o000))
                .with_context(|| format!("cannot close {socket}"))?;
        }
    }
    Ok(())
}

/// A mount point cannot be renamed either, so the directory cannot be swapped for another.
fn mount_read_only(directory: &Path, changes: &mut Changes) -> Result<()> {
    if fence_sys::mount_table::is_read_only(directory) {
        return Ok(());
    }
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let copy = open_tree(CWD, directory, flags)?;
    make_read_only(&copy, Extent::OneMount)?;
    changes.note(Change::Mounted(directory.into()))?;
    Ok(move_mount(
        copy,
        "",
        CWD,
        directory,
        MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH,
    )?)
}

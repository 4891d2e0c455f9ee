//! Determines which user a run belongs to.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use fence_sys::identity::{Identity, sudo_caller};
use nix::unistd::{self, Gid, Uid, User};
use procfs::process::Process;

/// The user to switch to, when fence was started as root.
pub struct TargetUser {
    pub identity: Identity,
    environment: BTreeMap<OsString, OsString>,
}

impl TargetUser {
    /// The user named with `--user`, or else the one who typed `sudo fence`.
    pub fn find(named: Option<&str>) -> Result<Option<Self>> {
        if let Some(name) = named {
            ensure!(
                Uid::effective().is_root() || !super::service::is_main_process(),
                "--user is for root, and the unit's User= has already changed the user: write \
                 `ExecStart=!/usr/bin/fence …`, which leaves that to fence"
            );
            ensure_real_root("--user")?;
            let user = name.parse().map_or_else(
                |_| User::from_name(name),
                |uid| User::from_uid(Uid::from_raw(uid)),
            )?;
            let user =
                user.with_context(|| format!("there is no user {name:?}: see `getent passwd`"))?;
            let identity = identity_of(&user, user.gid)?;
            return Ok(Some(Self {
                identity,
                environment: environment_for(&user, env::vars_os()),
            }));
        }
        let Some(uid) = sudo_caller()? else {
            return Ok(None);
        };
        let uid = Uid::from_raw(uid.as_raw());
        let user = User::from_uid(uid)?
            .with_context(|| format!("sudo's caller, {uid}, has no account"))?;
        let gid = env::var("SUDO_GID").ok().and_then(|gid| gid.parse().ok());
        let identity = identity_of(&user, gid.map_or(user.gid, Gid::from_raw))?;
        let environment =
            environment_before_sudo(uid).unwrap_or_else(|| environment_for(&user, env::vars_os()));
        Ok(Some(Self {
            identity,
            environment,
        }))
    }

    /// Gives up root, and takes on the user's environment.
    pub fn assume(self) -> Result<()> {
        self.identity.assume()?;
        // Changing user cleared the dumpable flag, which makes this process's `/proc` files root's.
        nix::sys::prctl::set_dumpable(true)?;
        Ok(fence_sys::process::set_environment(self.environment)?)
    }
}

fn identity_of(user: &User, gid: Gid) -> Result<Identity> {
    let convert = |gid: Gid| rustix::process::Gid::from_raw(gid.as_raw());
    let groups = unistd::getgrouplist(&CString::new(&*user.name)?, gid)?;
    Ok(Identity {
        uid: rustix::process::Uid::from_raw(user.uid.as_raw()),
        gid: convert(gid),
        groups: groups.into_iter().map(convert).collect(),
    })
}

/// Fails unless the caller is root without sudo. A sudoers rule that lets a user run fence must not
/// also grant its root-only features.
pub fn ensure_real_root(what: &str) -> Result<()> {
    ensure!(
        Uid::effective().is_root() && sudo_caller()?.is_none(),
        "{what} is for root itself, and plain sudo does not count: log in as root, or use `sudo env \
         -u SUDO_UID fence …`"
    );
    Ok(())
}

/// Root's `variables`, with those that are root's own removed or replaced by those of `user`.
pub fn environment_for(
    user: &User,
    variables: impl IntoIterator<Item = (OsString, OsString)>,
) -> BTreeMap<OsString, OsString> {
    let is_roots = |name: &OsStr| {
        let name = name.as_bytes();
        name.starts_with(b"SUDO_")
            || name == b"MAIL"
            || name.starts_with(b"XDG_") && !name.ends_with(b"DIRS")
    };
    let mut environment: BTreeMap<_, _> = variables
        .into_iter()
        .filter(|(name, _)| !is_roots(name))
        .collect();
    environment.insert("HOME".into(), user.dir.clone().into());
    environment.extend(["USER", "LOGNAME"].map(|name| (name.into(), user.name.clone().into())));
    environment
}

/// The environment that `caller` gave to sudo, with any variables set on sudo's command line.
fn environment_before_sudo(caller: Uid) -> Option<BTreeMap<OsString, OsString>> {
    let sudo = Process::new(unistd::getppid().as_raw()).ok()?;
    let status = sudo.status().ok()?;
    // sudo may have set its real uid to root by now. The caller is then its parent, or its
    // grandparent if sudo has added a monitor process for a pty.
    let by_caller = std::iter::successors(Some(status.clone()), |status| {
        Process::new(status.ppid).ok()?.status().ok()
    })
    .take(3)
    .any(|status| status.ruid == caller.as_raw());
    if !status.name.starts_with("sudo") || !by_caller {
        return None;
    }
    let block = fs::read(format!("/proc/{}/environ", sudo.pid)).ok()?;
    let variable = |entry: &[u8]| {
        let at = entry
            .iter()
            .position(|&byte| byte == b'=')
            .filter(|&at| at > 0)?;
        Some((
            OsStr::from_bytes(&entry[..at]).into(),
            OsStr::from_bytes(&entry[at + 1..]).into(),
        ))
    };
    let mut environment: BTreeMap<_, _> = block
        .split(|&byte| byte == 0)
        .filter_map(variable)
        .collect();
    let arguments = fs::read(format!("/proc/{}/cmdline", sudo.pid)).ok()?;
    let took_effect =
        |(name, value): &(OsString, OsString)| env::var_os(name).as_ref() == Some(value);
    environment.extend(
        arguments
            .split(|&byte| byte == 0)
            .filter_map(variable)
            .filter(took_effect),
    );
    Some(environment)
}

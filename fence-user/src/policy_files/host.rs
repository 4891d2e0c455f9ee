//! This process's user, environment and files, as policy loading sees them.

use std::env;
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::Context as _;
use fence_core::policy::{Context, FileInfo, FileKind, FileSystem, Open};
use nix::unistd::{Uid, User};

/// Call it as the user that the command runs as.
pub fn current_context() -> anyhow::Result<Context> {
    let cwd = env::current_dir()
        .context("cannot find the current directory; change to one that exists")?;
    let account = User::from_uid(Uid::effective()).ok().flatten();
    let account_home = account.map(|user| user.dir);
    let home = env::var_os("HOME")
        .map(PathBuf::from)
        .filter(|home| home.is_absolute())
        .or(account_home.clone());
    Ok(Context {
        cwd,
        account_home: account_home.filter(|own| Some(own) != home.as_ref()),
        home,
        env: env::vars_os().collect(),
        uid: Uid::effective().as_raw(),
        files: &HostFileSystem,
        remote_url,
    })
}

/// `git ls-remote --get-url` only reads settings, so it runs nothing that the checkout names.
fn remote_url(context: &Context, directory: &Path, name: &str) -> Option<String> {
    let mut git = crate::os::tool::command("git", &[], directory, context).ok()?;
    git.args(["ls-remote", "--get-url", "--", name]);
    let output = git.current_dir(directory).output().ok()?;
    let url = String::from_utf8_lossy(output.stdout.trim_ascii());
    // git takes an unknown name for a URL.
    (output.status.success() && url != name).then(|| url.into())
}

struct HostFileSystem;

impl FileSystem for HostFileSystem {
    fn metadata(&self, path: &Path) -> io::Result<FileInfo> {
        path.metadata().map(info)
    }

    fn symlink_metadata(&self, path: &Path) -> io::Result<FileInfo> {
        path.symlink_metadata().map(info)
    }

    fn canonicalize(&self, path: &Path) -> io::Result<PathBuf> {
        path.canonicalize()
    }

    fn read(&self, path: &Path, open: Open, limit: u64) -> io::Result<(FileInfo, Vec<u8>)> {
        let flags = match open {
            Open::Anything => 0,
            Open::Regular => libc::O_NONBLOCK | libc::O_NOCTTY,
            Open::RegularNoFollow => libc::O_NONBLOCK | libc::O_NOCTTY | libc::O_NOFOLLOW,
        };
        let file = match File::options().read(true).custom_flags(flags).open(path) {
            Err(error) if error.raw_os_error() == Some(libc::ELOOP) && open != Open::Anything => {
                return Ok((self.symlink_metadata(path)?, Vec::new()));
            }
            opened => opened?,
        };
        let info = info(file.metadata()?);
        let mut bytes = Vec::new();
        if open == Open::Anything || info.kind == FileKind::Regular {
            file.take(limit).read_to_end(&mut bytes)?;
        }
        Ok((info, bytes))
    }
}

fn info(metadata: Metadata) -> FileInfo {
    let kind = match metadata.file_type() {
        kind if kind.is_file() => FileKind::Regular,
        kind if kind.is_dir() => FileKind::Directory,
        kind if kind.is_symlink() => FileKind::Symlink,
        _ => FileKind::Special,
    };
    FileInfo {
        kind,
        owner: metadata.uid(),
        mode: metadata.mode(),
    }
}

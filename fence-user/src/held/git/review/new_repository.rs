//! Makes an empty repository where the job made one, as by cloning or by `git submodule update`. Its refs
//! and objects then come as those of any other repository do.

use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use fence_core::printable::{printable, shown};

use super::shadow::shallow_commits;
use super::work::Work;
use crate::git::{Key, Settings, harmless};
use crate::held::git::record::Hash;
use crate::held::git::repository::{MODULES, config_in, has_head};
use crate::held::git::state::{HEAD, SHALLOW, create_file, write_file};
use crate::held::store::Held;
use crate::held::tree::{Entry, Tree};

/// Does nothing to a repository that is there. Returns lines for the user.
pub fn make(held: &Held, work: &Work) -> Result<Vec<String>> {
    let users = Tree::real()?;
    let common = &work.record().common;
    let tree = work.place();
    let dot_git = tree.join(".git");
    let mut lines = Vec::new();
    if !has_head(&users, common) {
        let outer = common
            .ancestors()
            .find(|it| has_head(&users, it) && it.iter().any(|name| name == ".git"));
        ensure!(
            outer.is_none_or(|it| common.starts_with(it.join(MODULES))),
            "{} is inside another git directory",
            shown(common)
        );
        for name in ["objects/info", "objects/pack", "refs/heads", "refs/tags"] {
            users.make_directories(&common.join(name), 0o777)?;
        }
        let (settings, left_out) = settings_of(held, work);
        write_file(&users, &common.join("config"), &settings.apply_to(b"")?)?;
        if let Some(text) = shallow_commits(&work.state) {
            write_file(&users, &common.join(SHALLOW), text.as_bytes())?;
        }
        // It is a repository from the moment at which it has a HEAD.
        let draft = common.join("HEAD.new");
        write_file(&users, &draft, b"ref: refs/heads/main\n")?;
        std::fs::rename(draft, common.join(HEAD))?;
        lines.push("a new repository".into());
        if !left_out.is_empty() {
            let keys = Vec::from_iter(left_out.iter().map(Key::to_string)).join(", ");
            lines.push(format!(
                "these git settings are left out: {}",
                printable(&keys)
            ));
        }
    }
    if dot_git != *common && users.entry(&dot_git)? == Entry::Absent {
        let target = relative(tree, common);
        let text = [b"gitdir: ", target.as_os_str().as_bytes(), b"\n"].concat();
        create_file(&users, &dot_git, 0o666)?.write_all(&text)?;
    }
    Ok(lines)
}

/// The job's harmless settings and fence's own for how it is stored, and the keys of the others.
fn settings_of(held: &Held, work: &Work) -> (Settings, Vec<Key>) {
    let record = work.record();
    let mut jobs = config_in(held.files(), &record.common);
    let of_layout = [
        "bare",
        "repositoryformatversion",
        "sharedrepository",
        "worktree",
    ];
    jobs.0.retain(|key, _| {
        key.section != "extensions" && !(key.section == "core" && of_layout.contains(&&*key.name))
    });
    let (mut settings, left_out) = harmless::for_new_repository(&jobs, |_| false);
    let mut set = |section: &str, name: &str, value: &[u8]| {
        let key = Key {
            section: section.into(),
            subsection: None,
            name: name.into(),
        };
        settings.0.insert(key, vec![value.into()]);
    };
    set("core", "bare", b"false");
    if record.hash == Hash::Sha1 {
        set("core", "repositoryformatversion", b"0");
    } else {
        set("core", "repositoryformatversion", b"1");
        set("extensions", "objectformat", record.hash.name().as_bytes());
    }
    if record.common != work.place().join(".git") {
        let tree = relative(&record.common, work.place());
        set("core", "worktree", tree.as_os_str().as_bytes());
    }
    (settings, left_out)
}

/// The way from the directory `from` to `to`.
fn relative(from: &Path, to: &Path) -> PathBuf {
    let shared = from.iter().zip(to).take_while(|(a, b)| a == b).count();
    let up = from.iter().skip(shared).map(|_| "..".as_ref());
    up.chain(to.iter().skip(shared)).collect()
}

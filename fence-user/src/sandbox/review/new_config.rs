//! Splits the configuration of a repository that the job made into what stays and what is held.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::ledger::Ledger;
use super::statements::{self, id_of_setting};
use crate::git::{self, Settings, harmless};
use crate::os::resolved_path::ResolvedPath;
use crate::sandbox::search::protected_paths::Search;

pub struct NewConfig {
    /// The file as the job left it.
    pub text: Vec<u8>,
    /// What is harmless, or the user's own.
    pub kept: Settings,
    pub has_others: bool,
}

impl NewConfig {
    /// `None` if `path` is no file of settings.
    pub fn read(path: &Path, search: &Search, ledger: &Ledger) -> Option<Self> {
        let text = statements::read_config(path)?;
        let settings = Settings::parse(&text).ok()?;
        let is_own_tree = |tree: &[u8]| {
            let tree = path.with_file_name("").join(OsStr::from_bytes(tree));
            ledger.is_searched(&ResolvedPath::of(&tree).end)
        };
        let (mut kept, _) = harmless::for_new_repository(&settings, is_own_tree);
        if git::git_dir(&search.project).is_some_and(|git_dir| path.starts_with(git_dir)) {
            let users = git::Config::global(&search.context).settings().url_rules();
            kept.0
                .retain(|key, _| !harmless::adds_ssh_host(key, &settings, &users));
        }

        let is_saved_later = path.metadata().is_ok_and(|it| ledger.is_after_end(&it));
        let known = ledger.statements.get(path);
        for (key, values) in &settings.0 {
            let id = id_of_setting(key, values);
            if known.is_some_and(|it| {
                it.users.contains(&id) || is_saved_later && !it.jobs.contains(&id)
            }) {
                kept.0.insert(key.clone(), values.clone());
            }
        }
        Some(Self {
            has_others: kept.0.len() < settings.0.len(),
            text,
            kept,
        })
    }
}

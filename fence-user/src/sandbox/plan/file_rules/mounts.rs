//! Turns the file rules into mount requests.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use fence_core::policy::FileMode;
use fence_core::printable::shown;

use super::{FileRules, through_git_file};
use crate::os::resolved_path::{ResolvedPath, location};
use crate::sandbox::git;
use crate::sandbox::plan::aliases::HardLinks;
use crate::sandbox::plan::credentials::Concealment;
use crate::sandbox::plan::protect::{protect_path, protect_resolved};
use crate::sandbox::plan::requests::{By, MountRequest, MountRequests};
use crate::sandbox::plan::ssh;
use crate::sandbox::plan::watch::{FileWatch, START_BUDGET};
use crate::sandbox::search::protected_paths::Search;

const SHARED_MEMORY: &str = "/dev/shm";

impl FileRules<'_> {
    /// Adds the mount requests for the rules. `own` are fence's own files, which are already
    /// protected, and `executed` is protected along with the list.
    pub fn apply(
        &self,
        requests: &mut MountRequests,
        own: Vec<PathBuf>,
        executed: Vec<PathBuf>,
        credentials: &Concealment,
    ) -> Result<FileWatch> {
        let confined = self.files.mode != FileMode::Host;
        let mut made = Vec::new();
        if confined {
            made = self.make_missing_paths(requests);
            self.confine(requests);
        }
        let mut watch = FileWatch::new(requests.clone());
        watch.notices = made;
        if self.files.mode == FileMode::Workspace && self.workspace.is_empty() {
            watch.notices.push(format!(
                "{} is never a project, so the command can write only in the temporary directory and `--write` paths; run it in a project's directory, or name one with --write",
                shown(self.project)
            ));
        }
        let mut links = HardLinks::default();
        for (paths, request) in [
            (&self.files.read_only, MountRequest::AlwaysReadOnly),
            (&self.files.hide, MountRequest::Hidden(By::Policy)),
        ] {
            for path in paths {
                ensure!(
                    request != MountRequest::Hidden(By::Policy)
                        || ResolvedPath::of(path).end.parent().is_some(),
                    "cannot hide all of /: list the directories to hide, such as /home"
                );
                // A missing hidden path needs no watch: nothing executes a file that the job
                // creates there.
                if protect_path(requests, path, request.clone())
                    || request == MountRequest::AlwaysReadOnly
                {
                    watch.add(path);
                }
                links.note(path, &request);
                watch.notices.extend(self.misplaced(path));
            }
        }
        for path in self.revealed.iter().filter(|path| path.exists()) {
            requests.add(path, MountRequest::Visible(By::Policy));
        }
        if let Some(home) = &self.context.home {
            ssh::reveal_public_files(requests, &home.join(".ssh"), &self.files.hide);
        }
        for (path, request) in &credentials.files {
            // What the policy hides stays hidden whole.
            if !requests.is_hidden_by_policy(path) {
                protect_path(requests, path, request.clone());
            }
            if path.is_file() {
                links.note_real(path, request);
            }
        }
        for path in credentials.revealed.iter().filter(|path| path.exists()) {
            requests.add(path, MountRequest::Visible(By::Policy));
        }
        for file in &own {
            links.note(file, &MountRequest::AlwaysReadOnly);
            if !file.exists() {
                watch.add(file);
            }
        }
        if confined {
            for path in watch.search(self.search(executed), requests.clone()) {
                let resolved = ResolvedPath::of(&path);
                watch.add_resolved(&path, &resolved);
                let real = &resolved.end;
                if !(self.named.contains(real) && real.is_file()) {
                    // Skip directories that the job cannot write to anyway, such as an editor's in
                    // the home directory: they are large, and no job has made hard links to their
                    // files.
                    if resolved.exists && (watch.exposes(&resolved) || real.is_file()) {
                        links.note_real(real, &MountRequest::ReadOnly(By::Policy));
                    }
                    protect_resolved(requests, resolved, MountRequest::ReadOnly(By::Policy));
                }
            }
            self.warn_of_unwritable_paths(requests, &mut watch);
        }
        self.cover_hard_links(requests, links, &own, &mut watch)?;
        Ok(watch)
    }

    /// A notice if `path` looks like a line of `.gitignore`, where a leading `/` is the project.
    fn misplaced(&self, path: &Path) -> Option<String> {
        let inside = path.strip_prefix("/").ok()?;
        (!path.exists() && self.project.join(inside).exists()).then(|| {
            format!(
                "{} does not exist, so its rule covers nothing; for the one in the project, write ./{}",
                shown(path),
                shown(inside)
            )
        })
    }

    /// Makes each `write` path that is missing, and that the job could not make itself. Returns a notice
    /// for each.
    fn make_missing_paths(&self, requests: &MountRequests) -> Vec<String> {
        let rules = self.files.read_only.iter().chain(&self.files.hide);
        let closed = Vec::from_iter(rules.map(|path| ResolvedPath::of(path).end));
        let is_wanted = |path: &&PathBuf| {
            path.symlink_metadata().is_err()
                && requests.can_be_made_writable(path)
                && !closed.iter().any(|closed| path.starts_with(closed))
                && !self.writable().any(|open| path.starts_with(open))
        };
        let make = |path: &PathBuf| match crate::os::owner::create_dir_all(path) {
            Ok(()) => format!(
                "made the directory {} for a `write` rule; if you meant a file, create that instead",
                shown(path)
            ),
            Err(error) => format!(
                "cannot make {}, so the command cannot write there: {error}",
                shown(path)
            ),
        };
        self.named.iter().filter(is_wanted).map(make).collect()
    }

    fn confine(&self, requests: &mut MountRequests) {
        let is_named = |path: &Path| self.named.iter().any(|named| path.starts_with(named));
        if self.writable().all(|path| path.parent().is_some()) {
            requests.add("/", MountRequest::ReadOnly(By::Policy));
        }
        self.writable()
            .for_each(|path| requests.add(path, MountRequest::Writable(By::Policy)));
        if self.files.mode == FileMode::ReadOnly {
            // The workspace may be inside the temporary directory, which is writable.
            for path in self.workspace.iter().filter(|path| !is_named(path)) {
                protect_path(requests, path, MountRequest::ReadOnly(By::Policy));
            }
        }
        // Programs need to write shared memory and their sockets. The job gets its own directories for
        // those, so that nothing in them outlasts the job.
        let runtime = format!("/run/user/{}", nix::unistd::getuid());
        for directory in [SHARED_MEMORY, &runtime]
            .into_iter()
            .flat_map(fs::canonicalize)
        {
            if !is_named(&directory) {
                let used = self.writable().chain([self.project]);
                used.filter(|path| path.starts_with(&directory))
                    .for_each(|path| requests.add(path, MountRequest::Visible(By::Jail)));
                requests.add(directory, MountRequest::Scratch);
            }
        }
    }

    fn search(&self, executed: Vec<PathBuf>) -> Search {
        let mut roots = self.named.clone();
        if self.files.mode == FileMode::Workspace {
            roots.extend(self.workspace.iter().cloned());
        }
        // Search the project separately, so that a larger root around it cannot use up its budget.
        if roots.iter().any(|root| self.project.starts_with(root)) {
            roots.push(self.project.into());
        }
        roots.sort();
        roots.dedup();
        let exempt = self
            .files
            .write
            .iter()
            .map(|path| location(&through_git_file(path)));
        Search {
            project: self.project.into(),
            roots,
            exempt: exempt.collect(),
            executed,
            protect_git: self.files.protect_git,
            context: self.context.clone(),
            indexes: Default::default(),
        }
    }

    /// Warns of paths that the job cannot write to although the policy seems to allow it.
    fn warn_of_unwritable_paths(&self, requests: &MountRequests, watch: &mut FileWatch) {
        for path in &self.named {
            if !requests.is_writable(path)
                && (path.exists() || !requests.can_be_made_writable(path))
            {
                watch.notices.push(format!(
                    "{} stays read-only: another rule covers it, it holds a credential (add --reveal), or it is a system path and the command runs as root",
                    shown(path)
                ));
            }
        }
        if self.files.mode == FileMode::Workspace
            && self.workspace.len() == 1
            && let Some(git_dir) =
                git::git_dir(self.project).and_then(|dir| dir.canonicalize().ok())
            && !git_dir.starts_with(self.project)
            && !requests.is_writable(&git_dir)
        {
            watch.notices.push(format!(
                "the project's .git leads to {}, which does not name the project in return and stays \
                 read-only; to commit, list it under `files.write`",
                shown(&git_dir)
            ));
        }
    }

    fn cover_hard_links(
        &self,
        requests: &mut MountRequests,
        mut links: HardLinks,
        own: &[PathBuf],
        watch: &mut FileWatch,
    ) -> Result<()> {
        let confined = self.files.mode != FileMode::Host;
        let hides = links
            .with_unfound_links()
            .any(|(_, request)| request.conceals());
        let home = self.context.home.as_ref().filter(|_| !confined || hides);
        let home = home.and_then(|home| home.canonicalize().ok());
        let places = (self.workspace.iter().map(PathBuf::as_path))
            .chain(self.writable())
            .chain(home.as_deref());
        let mut places: Vec<_> = places.collect();
        places.dedup();
        let all_seen = links.cover(requests, &places, START_BUDGET) && confined;
        let own: Vec<_> = own.iter().flat_map(|file| file.canonicalize()).collect();
        for (file, request) in links.with_unfound_links() {
            if all_seen && !request.conceals() {
                continue;
            }
            ensure!(
                !own.iter().any(|own| own == file),
                "{} has another name (a hard link), by which the job could change it: replace it with a copy",
                shown(file)
            );
            watch.add_linked(file);
        }
        Ok(())
    }
}

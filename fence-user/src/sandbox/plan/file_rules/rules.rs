//! Turns the policy's file mode and rules into mount requests.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use fence_core::policy::{Context, Files};
use fence_core::printable::shown;
use fence_core::warning::Warning;

use super::grants::{Grants, real_paths, through_git_file};
use crate::git;
use crate::os::resolved_path::{ResolvedPath, location};
use crate::sandbox::plan::aliases::HardLinks;
use crate::sandbox::plan::credentials::Concealment;
use crate::sandbox::plan::followed::Protection;
use crate::sandbox::plan::mount_points::{MadeFor, cannot_make_write_path};
use crate::sandbox::plan::protect::{protect_path, protect_resolved};
use crate::sandbox::plan::requests::{By, MountRequest, MountRequests};
use crate::sandbox::plan::ssh;
use crate::sandbox::plan::watch::FileWatch;
use crate::sandbox::search::protected_paths::{Search, TreeIndexes};

const SHARED_MEMORY: &str = "/dev/shm";

pub struct FileRules<'a> {
    /// Each pattern has been replaced by its matches.
    pub files: &'a Files,
    pub grants: &'a Grants,
    pub project: &'a Path,
    pub context: &'a Context,
}

/// The paths that are restricted along with the policy's own.
pub struct OtherPaths<'a> {
    /// fence's own files, which are read-only already. Their hard links are not.
    pub own_files: Vec<PathBuf>,
    /// What the run's agents execute. It is protected as the protected list is.
    pub executed: Vec<PathBuf>,
    pub credentials: &'a Concealment,
}

/// What each step of [`FileRules::apply`] adds to.
struct Progress<'a> {
    requests: &'a mut MountRequests,
    watch: FileWatch,
    links: HardLinks,
    warnings: &'a mut Vec<Warning>,
}

impl FileRules<'_> {
    /// Adds the mount requests for the rules, and returns what no mount can enforce. `indexes` spare
    /// the search the directories that an earlier one has listed.
    pub fn apply(
        &self,
        requests: &mut MountRequests,
        others: OtherPaths,
        indexes: TreeIndexes,
        warnings: &mut Vec<Warning>,
    ) -> Result<FileWatch> {
        if self.is_confined() {
            self.list_missing_write_paths(requests, warnings);
            self.apply_mode(requests, warnings);
        }
        let mut progress = Progress {
            watch: FileWatch::new(requests.clone()),
            links: HardLinks::default(),
            requests,
            warnings,
        };
        self.apply_read_only(&mut progress);
        self.apply_hide(&mut progress)?;
        conceal_credentials(&mut progress, others.credentials);
        watch_own_files(&mut progress, &others.own_files);
        if self.is_confined() {
            let search = self.search(progress.requests, others.executed, indexes);
            let global_git = others.credentials.scrubber.global_git();
            self.apply_protected_list(&mut progress, search, &global_git.paths);
            progress.watch.found.ensure_finished()?;
            self.warn_of_unwritable_paths(progress.requests, progress.warnings);
        }
        self.cover_hard_links(&mut progress, &others.own_files)?;
        Ok(progress.watch)
    }

    fn is_confined(&self) -> bool {
        self.files.mode.is_confined()
    }

    /// Has each `write` path made that is missing, and that the job could not make itself.
    fn list_missing_write_paths(&self, requests: &mut MountRequests, warnings: &mut Vec<Warning>) {
        let mut missing = self.grants.named.clone();
        missing.retain(|path| path.symlink_metadata().is_err());
        if missing.is_empty() {
            return;
        }
        let mut restricted = real_paths(&self.files.read_only);
        restricted.extend(real_paths(&self.files.hide));
        for path in &missing {
            let writable = self.grants.writable(&requests.mount_points);
            let is_wanted = requests.can_be_made_writable(path)
                && !restricted.iter().any(|above| path.starts_with(above))
                && !writable.iter().any(|above| path.starts_with(above));
            let mount_points = &mut requests.mount_points;
            if is_wanted && let Err(error) = mount_points.add_directory(path, MadeFor::WriteRule) {
                warnings.push(Warning::Notice(cannot_make_write_path(path, &error)));
            }
        }
    }

    /// Makes everything read-only but the granted paths.
    fn apply_mode(&self, requests: &mut MountRequests, warnings: &mut Vec<Warning>) {
        let Grants {
            workspace, named, ..
        } = self.grants;
        let is_named = |path: &Path| named.iter().any(|named| path.starts_with(named));
        let writable = self.grants.writable(&requests.mount_points);
        if !writable.contains(&Path::new("/")) {
            requests.add("/", MountRequest::ReadOnly(By::Policy));
        }
        for path in &writable {
            requests.add(path, MountRequest::Writable(By::Policy));
        }
        if !self.files.mode.guards_project() {
            // The workspace may be inside the temporary directory, which is writable.
            for path in workspace.iter().filter(|path| !is_named(path)) {
                protect_path(requests, path, MountRequest::ReadOnly(By::Policy));
            }
        } else if workspace.is_empty() {
            warnings.push(Warning::Notice(format!(
                "{} is never a project, so the command can write only in the temporary directory and `--write` paths; run it in a project's directory, or name one with --write",
                shown(self.project)
            )));
        }
        // Programs need to write shared memory and their sockets. The job gets its own directories for
        // those, so that nothing in them outlasts the job.
        let runtime = format!("/run/user/{}", nix::unistd::getuid());
        for directory in [SHARED_MEMORY, &runtime].iter().flat_map(fs::canonicalize) {
            if is_named(&directory) {
                continue;
            }
            for path in writable.iter().chain([&self.project]) {
                if path.starts_with(&directory) {
                    requests.add(path, MountRequest::Visible(By::Jail));
                }
            }
            requests.add(directory, MountRequest::Scratch);
        }
    }

    fn apply_read_only(&self, progress: &mut Progress) {
        let request = MountRequest::AlwaysReadOnly;
        for path in &self.files.read_only {
            let resolved = progress.requests.mount_points.resolve(path);
            progress.watch.add(&resolved, Protection::Ruled);
            protect_resolved(progress.requests, resolved, request.clone());
            progress.links.note(path, &request);
            self.warn_if_misplaced(path, progress.warnings);
        }
    }

    fn apply_hide(&self, progress: &mut Progress) -> Result<()> {
        let request = MountRequest::Hidden(By::Policy);
        for path in &self.files.hide {
            let resolved = progress.requests.mount_points.resolve(path);
            ensure!(
                resolved.end.parent().is_some(),
                "cannot hide all of /: list the directories to hide, such as /home"
            );
            progress.watch.add_hidden(path, &resolved);
            protect_resolved(progress.requests, resolved, request.clone());
            progress.links.note(path, &request);
            self.warn_if_misplaced(path, progress.warnings);
        }
        unhide(progress.requests, &self.grants.unhidden);
        if let Some(home) = &self.context.home {
            ssh::reveal_public_files(progress.requests, &home.join(".ssh"), &self.files.hide);
        }
        Ok(())
    }

    /// Warns if `path` looks like a line of `.gitignore`, where a leading `/` is the project.
    fn warn_if_misplaced(&self, path: &Path, warnings: &mut Vec<Warning>) {
        if let Ok(inside) = path.strip_prefix("/")
            && !path.exists()
            && self.project.join(inside).exists()
        {
            warnings.push(Warning::Notice(format!(
                "{} does not exist, so its rule covers nothing; for the one in the project, write ./{}",
                shown(path),
                shown(inside)
            )));
        }
    }

    fn search(
        &self,
        requests: &MountRequests,
        executed: Vec<PathBuf>,
        indexes: TreeIndexes,
    ) -> Search {
        let mut roots = self.grants.named.clone();
        if self.files.mode.guards_project() {
            roots.extend_from_slice(&self.grants.workspace);
        }
        // Search the project separately, since only there does the search look for hard links.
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
            to_be_made: requests.mount_points.new_directories().clone(),
            protect_git: self.files.protect_git,
            context: self.context.clone(),
            indexes: indexes.into(),
        }
    }

    fn apply_protected_list(
        &self,
        progress: &mut Progress,
        search: Search,
        global_git: &git::Config,
    ) {
        let request = MountRequest::ReadOnly(By::Policy);
        let exposure = progress.requests.clone();
        progress.watch.opened.clone_from(&self.grants.named);
        for (path, kind) in progress.watch.search(search, global_git, exposure) {
            let resolved = progress.requests.mount_points.resolve(&path);
            let real = &resolved.end;
            if self.grants.named.contains(real) && real.is_file() {
                continue;
            }
            let protection = Protection::of(&kind);
            if let Some(tree) = removable_worktree(&resolved, &protection, self.project) {
                // The pointers in its git directory are left to the repository's guard.
                if real.starts_with(&tree) {
                    progress.watch.add(&resolved, Protection::InWorktree(tree));
                }
                continue;
            }
            progress.watch.add(&resolved, protection);
            // Skip directories that the job cannot write to anyway, such as an editor's in the home
            // directory: they are large, and no job has made hard links to their files.
            if resolved.exists && (progress.watch.exposes(&resolved) || real.is_file()) {
                progress.links.note_real(real, &request);
            }
            protect_resolved(progress.requests, resolved, request.clone());
        }
    }

    /// Warns of paths that the job cannot write to although the policy seems to allow it.
    fn warn_of_unwritable_paths(&self, requests: &MountRequests, warnings: &mut Vec<Warning>) {
        for path in &self.grants.named {
            let will_exist = requests.mount_points.will_exist(path);
            if !requests.is_writable(path) && (will_exist || !requests.can_be_made_writable(path)) {
                warnings.push(Warning::Notice(format!(
                    "{} stays read-only: another rule covers it, it holds a credential (add --reveal), or it is a system path and the command runs as root",
                    shown(path)
                )));
            }
        }
        if self.files.mode.guards_project()
            && self.grants.workspace.len() == 1
            && let Some(git_dir) = git::git_dir(self.project)
            && let Ok(git_dir) = git_dir.canonicalize()
            && !git_dir.starts_with(self.project)
            && !requests.is_writable(&git_dir)
        {
            warnings.push(Warning::Notice(format!(
                "the project's .git leads to {}, which does not name the project in return and stays \
                 read-only; to commit, list it under `files.write`",
                shown(&git_dir)
            )));
        }
    }

    /// Restricts the other names of the restricted files, and watches a file if one is not found.
    fn cover_hard_links(&self, progress: &mut Progress, own_files: &[PathBuf]) -> Result<()> {
        let links = &mut progress.links;
        let mut places = Vec::from_iter(self.grants.workspace.iter().map(PathBuf::as_path));
        places.extend(self.grants.writable(&progress.requests.mount_points));
        // A link in a read-only home matters only if the job could read a hidden file through it.
        let hides = links.with_unfound_links().any(|(_, it)| it.conceals());
        let home = self.context.home.as_deref().map(fs::canonicalize);
        if let Some(Ok(home)) = &home
            && (hides || !self.is_confined())
        {
            places.push(home);
        }
        places.dedup();
        let saw_all_places = links.cover(progress.requests, &places, &self.grants.workspace);
        let saw_all_writable = saw_all_places && self.is_confined();
        let own_files = Vec::from_iter(own_files.iter().flat_map(fs::canonicalize));
        for (file, request) in links.with_unfound_links() {
            if saw_all_writable && !request.conceals() {
                continue;
            }
            ensure!(
                !own_files.iter().any(|own| own == file),
                "{} has another name (a hard link), by which the job could change it: replace it with a copy",
                shown(file)
            );
            progress.watch.add_linked(file);
        }
        Ok(())
    }
}

/// The linked worktree that holds a protected path and all that leads to it. A mount there would keep the
/// job from removing the worktree.
fn removable_worktree(
    resolved: &ResolvedPath,
    protection: &Protection,
    project: &Path,
) -> Option<PathBuf> {
    let tree = git::removable_worktree(&resolved.end, project)?;
    let is_inside = resolved.links.iter().all(|link| link.starts_with(&tree));
    (is_inside && protection.is_executed()).then_some(tree)
}

fn conceal_credentials(progress: &mut Progress, credentials: &Concealment) {
    for (path, request) in &credentials.files {
        // What the policy hides stays hidden whole.
        if !progress.requests.is_hidden_by_policy(path) {
            protect_path(progress.requests, path, request.clone());
        }
        if path.is_file() {
            progress.links.note_real(path, request);
            progress.watch.add_real(path, Protection::Hidden);
        }
    }
    unhide(progress.requests, &credentials.revealed);
}

fn unhide(requests: &mut MountRequests, real_paths: &[PathBuf]) {
    for path in real_paths {
        if requests.mount_points.will_exist(path) {
            requests.add(path, MountRequest::Visible(By::Policy));
        }
    }
}

fn watch_own_files(progress: &mut Progress, own_files: &[PathBuf]) {
    for file in own_files {
        progress.links.note(file, &MountRequest::AlwaysReadOnly);
        let resolved = progress.requests.mount_points.resolve(file);
        progress.watch.add(&resolved, Protection::Own);
    }
}

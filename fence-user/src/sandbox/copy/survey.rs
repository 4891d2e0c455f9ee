//! Lists what a copy of the project takes. It only reads, and looks no further into an ignored
//! directory than it needs to know that the directory is big.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::fs::{self, DirEntry, FileType};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use fence_core::policy::Context;
use fence_core::printable::shown;
use fence_sys::mount_table;

use super::ignore::{IGNORE_FILE, Rules, UserRules};
use super::substitute::Substitute;
use crate::git;

/// An ignored directory with more in it is shared.
const SMALL: Size = Size {
    entries: 200,
    bytes: 16 << 20,
};
/// How much of ignored directories is looked at in all. Any that come later are shared.
const BUDGET: Size = Size {
    entries: 1_000,
    bytes: 64 << 20,
};

#[derive(Default)]
pub struct Survey {
    /// Parents before their children.
    pub directories: Vec<PathBuf>,
    /// Files and symlinks, directory by directory.
    pub files: Vec<SurveyedFile>,
    pub pipes: Vec<PathBuf>,
    pub shared: Vec<PathBuf>,
    pub substitutes: BTreeMap<PathBuf, Substitute>,
    /// The directories that have a `.git`. One that is a directory is not surveyed.
    pub trees: Vec<PathBuf>,
}

pub struct SurveyedFile {
    pub path: PathBuf,
    /// Without its holes.
    pub bytes: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Sharing {
    BigIgnoredDirectories,
    Nothing,
}

pub struct Surveyor<'a> {
    /// What must not be copied, by real path.
    withheld: &'a BTreeMap<PathBuf, Substitute>,
    mount_points: BTreeSet<PathBuf>,
    /// The directories that an overlay cannot show: they hold something withheld, another mount, or a
    /// repository, of which the job gets its own.
    unshareable: HashSet<PathBuf>,
    user_rules: UserRules,
}

#[derive(Clone, Copy, Default)]
struct Size {
    entries: u64,
    bytes: u64,
}

/// A directory that is yet to be listed.
struct Ahead {
    path: PathBuf,
    rules: Rules,
    /// It is ignored, or in a directory that is.
    is_ignored: bool,
    sharing: Sharing,
}

struct Listed {
    entry: DirEntry,
    path: PathBuf,
    kind: FileType,
}

impl<'a> Surveyor<'a> {
    /// `trees` are the working trees below the project.
    pub fn new(
        project: &Path,
        trees: &[PathBuf],
        withheld: &'a BTreeMap<PathBuf, Substitute>,
        global_git: &git::Global,
        context: &Context,
    ) -> Result<Self> {
        let mounts = mount_table::read()?.into_iter().map(|mount| mount.at);
        let inside = mounts.filter(|at| at.starts_with(project) && at != project);
        let mount_points = BTreeSet::from_iter(inside);
        let apart = withheld.keys().chain(&mount_points).chain(trees);
        let unshareable = apart.flat_map(|path| path.ancestors().map(PathBuf::from));
        Ok(Self {
            withheld,
            unshareable: unshareable.collect(),
            mount_points,
            user_rules: UserRules::read(global_git, context),
        })
    }

    /// Goes breadth first, so the ignored directories nearest the top are the ones that get copied.
    pub fn survey(&self, tops: &[PathBuf], sharing: Sharing) -> Result<Survey> {
        let mut survey = Survey::default();
        let mut budget = BUDGET;
        let mut ahead = VecDeque::from_iter(tops.iter().map(|top| Ahead {
            path: top.clone(),
            rules: Rules::above(top, &self.user_rules),
            is_ignored: false,
            sharing,
        }));
        while let Some(mut next) = ahead.pop_front() {
            if next.is_ignored && self.can_share(&next) {
                if !budget.takes(&next.path) {
                    survey.shared.push(next.path);
                    continue;
                }
                next.sharing = Sharing::Nothing;
            }
            match list(&next.path) {
                Ok(entries) => self.add_directory(next, entries, &mut survey, &mut ahead),
                Err(error) if has_vanished(&error) => {}
                Err(error)
                    if error.kind() == ErrorKind::PermissionDenied
                        && !tops.contains(&next.path) =>
                {
                    survey.substitutes.insert(next.path, Substitute::Unreadable);
                }
                Err(error) => {
                    return Err(error)
                        .with_context(|| format!("cannot list {}", shown(&next.path)));
                }
            }
        }
        Ok(survey)
    }

    fn add_directory(
        &self,
        mut directory: Ahead,
        entries: Vec<Listed>,
        survey: &mut Survey,
        ahead: &mut VecDeque<Ahead>,
    ) {
        let has = |name: &str| entries.iter().any(|it| it.path.ends_with(name));
        let is_tree = has(".git");
        if is_tree {
            survey.trees.push(directory.path.clone());
            directory.rules = Rules::of_tree(&directory.path, &self.user_rules);
            directory.is_ignored = false;
        }
        if has(IGNORE_FILE) {
            directory.rules = directory.rules.entering(&directory.path);
        }
        let is_ignored =
            |it: &Listed| directory.is_ignored || directory.rules.ignore(&it.path, it.kind);
        // A rule such as `build/*` ignores all that is in a directory, but not the directory.
        if !is_tree
            && !survey.directories.is_empty()
            && entries.len() as u64 > SMALL.entries
            && entries.iter().all(is_ignored)
            && self.can_share(&directory)
        {
            survey.shared.push(directory.path);
            return;
        }
        for listed in &entries {
            let path = listed.path.clone();
            let is_mount_point = self.mount_points.contains(&path);
            if let Some(substitute) = self.withheld.get(&path) {
                survey.substitutes.insert(path, substitute.clone());
            } else if is_mount_point && is_made_up_by_kernel(&path) {
                survey.substitutes.insert(path, Substitute::Empty);
            } else if listed.kind.is_dir() {
                if !path.ends_with(".git") {
                    ahead.push_back(Ahead {
                        is_ignored: is_ignored(listed),
                        rules: directory.rules.clone(),
                        sharing: if is_mount_point {
                            Sharing::Nothing
                        } else {
                            directory.sharing
                        },
                        path,
                    });
                }
            } else if listed.kind.is_fifo() {
                survey.pipes.push(path);
            } else if listed.kind.is_file() || listed.kind.is_symlink() {
                let bytes = bytes_of(&listed.entry);
                survey.files.push(SurveyedFile { path, bytes });
            }
        }
        survey.directories.push(directory.path);
    }

    fn can_share(&self, directory: &Ahead) -> bool {
        directory.sharing == Sharing::BigIgnoredDirectories
            && !self.unshareable.contains(&directory.path)
            && !directory.rules.may_track_in(&directory.path)
    }
}

impl Size {
    /// Whether the ignored `directory` is to be copied. Looking is charged even if it is not.
    fn takes(&mut self, directory: &Path) -> bool {
        let mut found = Self::default();
        let most = Self {
            entries: self.entries.min(SMALL.entries),
            bytes: self.bytes.min(SMALL.bytes),
        };
        let mut ahead = vec![directory.to_owned()];
        while let Some(next) = ahead.pop() {
            for entry in fs::read_dir(next).into_iter().flatten().flatten() {
                found.entries += 1;
                found.bytes += bytes_of(&entry);
                self.entries = self.entries.saturating_sub(1);
                if found.entries > most.entries || found.bytes > most.bytes {
                    return false;
                }
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    ahead.push(entry.path());
                }
            }
        }
        self.bytes -= found.bytes;
        true
    }
}

fn list(directory: &Path) -> io::Result<Vec<Listed>> {
    let mut entries = Vec::new();
    // The dot makes it fail for a directory that can be listed but not entered.
    for entry in fs::read_dir(directory.join("."))? {
        let entry = entry?;
        match entry.file_type() {
            Err(error) if has_vanished(&error) => {}
            kind => entries.push(Listed {
                path: directory.join(entry.file_name()),
                kind: kind?,
                entry,
            }),
        }
    }
    Ok(entries)
}

fn bytes_of(entry: &DirEntry) -> u64 {
    entry.metadata().map_or(0, |file| file.blocks() * 512)
}

/// Whether the filesystem at `path` is one like sysfs, whose files are no data.
fn is_made_up_by_kernel(path: &Path) -> bool {
    let Ok(filesystem) = nix::sys::statfs::statfs(path) else {
        return false;
    };
    use nix::sys::statfs as magic;
    [
        magic::PROC_SUPER_MAGIC,
        magic::SYSFS_MAGIC,
        magic::CGROUP_SUPER_MAGIC,
        magic::CGROUP2_SUPER_MAGIC,
        magic::DEVPTS_SUPER_MAGIC,
    ]
    .contains(&filesystem.filesystem_type())
}

/// Whether the user has removed or replaced the path, or a directory above it, since it was listed.
pub fn has_vanished(error: &io::Error) -> bool {
    let gone = [libc::ENOENT, libc::ENOTDIR, libc::ELOOP];
    error.raw_os_error().is_some_and(|it| gone.contains(&it))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::sandbox::search::outline::Outline;

    fn survey(script: &str, withheld: &[&str]) -> (PathBuf, Survey) {
        let temporary = tempfile::tempdir().unwrap();
        let root = temporary.path().canonicalize().unwrap();
        let script = format!(
            "set -e; git init -q; big() {{ mkdir -p $1; (cd $1; touch $(seq 201)); }}; {script}"
        );
        let mut shell = Command::new("sh");
        shell.args(["-c", &script]).current_dir(&root);
        assert!(shell.status().unwrap().success());
        let context = Context::without_files(BTreeMap::new());
        let withheld = withheld.iter().map(|it| (root.join(it), Substitute::Empty));
        let withheld = BTreeMap::from_iter(withheld);
        let trees = Outline::of(&root, &context).working_trees();
        let surveyor = Surveyor::new(
            &root,
            &trees,
            &withheld,
            &git::Global::read(&context),
            &context,
        );
        let tops = [root.clone()];
        let found = surveyor
            .unwrap()
            .survey(&tops, Sharing::BigIgnoredDirectories);
        (root, found.unwrap())
    }

    fn shared(script: &str, withheld: &[&str]) -> Vec<String> {
        let (root, found) = survey(script, withheld);
        let relative = |path: &PathBuf| shown(path.strip_prefix(&root).unwrap());
        let mut shared = Vec::from_iter(found.shared.iter().map(relative));
        shared.sort();
        shared
    }

    #[test]
    fn only_big_directories_that_git_ignores_are_shared() {
        let script = "big untracked; big a/out; big a/kept; big excluded; big flat; mkdir small
            printf 'out/\\nkept\\nsmall\\nflat/*\\n' > .gitignore; echo '!kept' > a/.gitignore
            touch small/file; echo excluded >> .git/info/exclude";
        assert_eq!(shared(script, &[]), ["a/out", "excluded", "flat"]);
    }

    #[test]
    fn a_directory_with_a_tracked_or_withheld_file_is_entered_and_the_rest_of_it_shared() {
        let script = "echo vendor > .gitignore; big vendor/a; big vendor/b; big vendor/c/d
            git add -f vendor/a/1; touch vendor/c/.env";
        let found = shared(script, &["vendor/c/.env"]);
        assert_eq!(found, ["vendor/b", "vendor/c/d"]);
    }

    #[test]
    fn a_nested_repository_has_rules_of_its_own() {
        let script = "echo out > .gitignore; git init -q inner; big inner/out; big inner/target
            echo target > inner/.gitignore";
        assert_eq!(shared(script, &[]), ["inner/target"]);
    }

    #[test]
    fn a_repository_deep_in_an_ignored_directory_is_not_shared() {
        let script = "echo deps > .gitignore; big deps/a; big deps/b/c; git init -q deps/b/inner
            big deps/b/inner/src";
        assert_eq!(shared(script, &[]), ["deps/a", "deps/b/c"]);
    }

    #[test]
    fn nothing_is_shared_where_the_index_cannot_be_read() {
        let script =
            "echo out > .gitignore; big out; head -c 200 /dev/zero | tr '\\0' x > .git/index";
        assert!(shared(script, &[]).is_empty());
    }
}

//! The files in the working tree that a git command would write or remove.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use super::command_line::{Arguments, CommandLine};
use super::rearranging;
use super::repository::{Paths, Repository};

const CHANGES_NOTHING: &str = "--quit --edit-todo --show-current-patch -h --help --dry-run";
const STRATEGY: &str = "-s --strategy -X --strategy-option";

pub struct Changes {
    pub paths: Paths,
    /// Where their new content comes from, if it all comes from one place, and in one step.
    pub source: Option<Source>,
}

#[derive(Clone, PartialEq)]
pub enum Source {
    /// A commit, or with none the index. Local changes are overwritten.
    Forced(Option<OsString>),
    /// The commit that the working tree moves to. Local changes are kept.
    Target(OsString),
    Stash(OsString),
    /// The command reads the files, and then starts `git reset --hard`, which is checked in its turn.
    LaterReset,
    /// The patches on the command line.
    Patch,
}

/// `None` for a command that writes no file, or that git will refuse by itself.
pub fn of(line: &CommandLine, git: &Repository) -> Option<Changes> {
    let arguments = line.arguments("-m");
    if arguments.has(CHANGES_NOTHING) {
        return None;
    }
    let paths = match line.name {
        "am" | "cherry-pick" | "merge" | "rebase" | "revert"
            if arguments.has("--abort --continue --skip") =>
        {
            Some(in_progress(&arguments, git))
        }
        "switch" | "checkout" => return checkout(line, git),
        "restore" => return restore(line, git),
        "reset" => return reset(line, git),
        "merge" => return fast_forward(line, git).or_else(|| merge(line, git).map(Changes::from)),
        "rebase" => rebase(line, git),
        "cherry-pick" | "revert" => pick(line, git),
        "stash" => return stash(line, git),
        "rm" => remove(line, git),
        "apply" | "am" => return apply(line, git),
        "sparse-checkout" => rearranging::sparse_checkout(line, git),
        "submodule" => rearranging::submodule(line, git),
        "worktree" => rearranging::worktree(line, git),
        _ => None,
    };
    paths.map(Changes::from)
}

impl From<Paths> for Changes {
    fn from(paths: Paths) -> Self {
        Self {
            paths,
            source: None,
        }
    }
}

/// The changes that make `paths` as they are in `commit`, or with none in the index.
fn overwrite(git: &Repository, commit: Option<&OsStr>, paths: &[&OsStr]) -> Changes {
    Changes {
        paths: git.diff(commit.as_slice(), paths),
        source: Some(Source::Forced(commit.map(Into::into))),
    }
}

fn move_to(git: &Repository, commit: OsString) -> Changes {
    Changes {
        paths: git.diff(&[head(), &commit], &[]),
        source: Some(Source::Target(commit)),
    }
}

/// For a command that goes on with a merge, rebase or pick, which may have begun outside the fence.
fn in_progress(arguments: &Arguments, git: &Repository) -> Paths {
    let state = |name| std::fs::read_to_string(git.path_of(name)?).ok();
    let mut paths = Paths::new();
    if !arguments.has("--continue") {
        paths.extend(git.diff(&["--cached".as_ref()], &[]));
    }
    if arguments.has("--abort") {
        let starts = [
            "rebase-merge/orig-head",
            "rebase-apply/orig-head",
            "sequencer/head",
        ];
        if let Some(start) = starts.into_iter().find_map(state) {
            paths.extend(git.diff(&[head(), start.trim().as_ref()], &[]));
        }
        return paths;
    }
    // The sequencer's list starts with the commit that it stopped at.
    for (list, done) in [("rebase-merge/git-rebase-todo", 0), ("sequencer/todo", 1)] {
        let list = state(list).unwrap_or_default();
        let steps = list
            .lines()
            .skip(done)
            .filter(|step| !step.starts_with('#'));
        let is_hash =
            |word: &&str| word.len() > 3 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
        let commits = steps.filter_map(|step| step.split(' ').nth(1).filter(is_hash));
        let commits = Vec::from_iter(commits.map(OsStr::new));
        if !commits.is_empty() {
            paths.extend(git.changed_by(&commits));
        }
    }
    paths
}

fn checkout(line: &CommandLine, git: &Repository) -> Option<Changes> {
    let arguments = line.arguments("-b -B -c -C --create --force-create --orphan --conflict");
    if line.name == "switch" && arguments.has("--orphan") {
        return Some(git.list("ls-files --full-name -z :/", &[]).into());
    }
    let target = arguments.operands.first().and_then(|name| git.commit(name));
    let first_path = if target.is_some() { 1 } else { 0 };
    let paths = arguments.paths_from(first_path);
    if arguments.has("-p --patch") || (line.name == "switch" && !paths.is_empty()) {
        None
    } else if !paths.is_empty() {
        Some(overwrite(git, target.as_deref(), &paths))
    } else if arguments.has("-f --force --discard-changes") {
        Some(overwrite(git, target.as_deref().or(Some(head())), &[]))
    } else {
        Some(move_to(git, target?))
    }
}

fn restore(line: &CommandLine, git: &Repository) -> Option<Changes> {
    let arguments = line.arguments("-s --source --conflict");
    let is_staged = arguments.has("-S --staged");
    let is_index_only = is_staged && !arguments.has("-W --worktree");
    let paths = arguments.paths_from(0);
    if arguments.has("-p --patch") || paths.is_empty() || is_index_only {
        return None;
    }
    let source = arguments.value("-s --source").or(is_staged.then(head));
    Some(overwrite(git, source, &paths))
}

fn reset(line: &CommandLine, git: &Repository) -> Option<Changes> {
    let arguments = line.arguments("");
    let target = || git.commit(arguments.operands.first().unwrap_or(&head()));
    if arguments.has("--hard") {
        Some(overwrite(git, Some(&target()?), &[]))
    } else if arguments.has("--merge --keep") {
        Some(move_to(git, target()?))
    } else {
        None
    }
}

fn fast_forward(line: &CommandLine, git: &Repository) -> Option<Changes> {
    let arguments = merge_arguments(line);
    let other = match arguments.operands[..] {
        _ if arguments.has("--no-ff --autostash -s --strategy") => return None,
        [] => git.commit("@{upstream}".as_ref())?,
        [name] => git.commit(name)?,
        _ => return None,
    };
    git.is_ancestor(head(), &other).then(|| move_to(git, other))
}

fn merge_arguments<'a>(line: &CommandLine<'a>) -> Arguments<'a> {
    line.arguments(&format!(
        "{STRATEGY} -m --message -F --file --into-name --cleanup"
    ))
}

fn merge(line: &CommandLine, git: &Repository) -> Option<Paths> {
    let arguments = merge_arguments(line);
    if arguments
        .value("-s --strategy")
        .is_some_and(|name| name == "ours")
    {
        return None;
    }
    let mut names = arguments.paths_from(0);
    if names.is_empty() {
        names.push("@{upstream}".as_ref());
    }
    let mut paths = stashed_first(&arguments, git);
    for other in names.iter().filter_map(|name| git.commit(name)) {
        let mut changed = git.diff(&[head(), &other], &[]);
        // With a common ancestor, only what the other side changed comes in.
        if let Some(base) = git.line("merge-base", &[head(), &other]) {
            changed = &changed & &git.diff(&[&base, &other], &[]);
        }
        paths.extend(changed);
    }
    Some(paths)
}

fn rebase(line: &CommandLine, git: &Repository) -> Option<Paths> {
    let arguments = line.arguments(&format!(
        "{STRATEGY} --onto -x --exec -C --whitespace --empty"
    ));
    let branch_at = if arguments.has("--root") { 0 } else { 1 };
    let branch = git.commit(arguments.operands.get(branch_at).unwrap_or(&head()))?;
    let mut paths = git.diff(&[head(), &branch], &[]);
    paths.extend(stashed_first(&arguments, git));
    if arguments.has("--root") {
        paths.extend(git.list("ls-tree -r --full-tree --name-only -z", &[&branch]));
        return Some(paths);
    }
    let upstream_name = arguments.operands.first().copied();
    let upstream = git.commit(upstream_name.unwrap_or("@{upstream}".as_ref()))?;
    let rewrites = arguments
        .has("--onto -i --interactive -f --force-rebase --no-ff -x --exec --signoff --autosquash");
    if rewrites || !git.is_ancestor(&upstream, &branch) {
        let onto = match arguments.value("--onto") {
            Some(name) => git.commit(name)?,
            None => upstream.clone(),
        };
        paths.extend(git.diff(&[head(), &onto], &[]));
        paths.extend(git.changed_by(&["--no-merges".as_ref(), &range(&upstream, &branch)]));
    }
    Some(paths)
}

/// What `--autostash` puts back to `HEAD` before the command proper.
fn stashed_first(arguments: &Arguments, git: &Repository) -> Paths {
    if arguments.has("--autostash") {
        git.diff(&[head()], &[])
    } else {
        Paths::new()
    }
}

fn pick(line: &CommandLine, git: &Repository) -> Option<Paths> {
    let commits = line
        .arguments("--strategy -X --strategy-option -m --mainline --cleanup")
        .paths_from(0);
    if commits.is_empty() {
        return None;
    }
    Some(git.changed_by(&commits))
}

fn stash(line: &CommandLine, git: &Repository) -> Option<Changes> {
    let arguments = line.arguments("-m --message");
    let show = |at: usize| {
        let stash = arguments.operands.get(at).copied();
        git.list(
            "stash show --name-only --no-renames --include-untracked -z",
            stash.as_slice(),
        )
    };
    let verb = match arguments.operands.first() {
        Some(verb) => verb.to_str()?,
        None => "push",
    };
    let paths = match verb {
        "pop" | "apply" => {
            let name = arguments
                .operands
                .get(1)
                .map_or("0".into(), |it| it.to_string_lossy());
            let number = name.parse::<usize>();
            let name = number.map_or(name.to_string(), |it| format!("stash@{{{it}}}"));
            let stash = git
                .commit(name.as_ref())
                .filter(|_| !arguments.has("--index"));
            return Some(Changes {
                paths: show(1),
                source: stash.map(Source::Stash),
            });
        }
        "branch" => {
            let stash = arguments
                .operands
                .get(2)
                .copied()
                .unwrap_or("refs/stash".as_ref());
            let mut base = stash.to_owned();
            base.push("^");
            let mut changed = show(2);
            changed.extend(git.diff(&[head(), &base], &[]));
            return Some(changed.into());
        }
        "push" if !arguments.has("-p --patch") => arguments.paths_from(1),
        "save" if !arguments.has("-p --patch") => Vec::new(),
        _ => return None,
    };
    if arguments.has("-S --staged") {
        return Some(git.diff(&["--cached".as_ref()], &paths).into());
    }
    let mut changed = git.diff(&[head()], &paths);
    let is_whole = paths.is_empty() && !arguments.has("-k --keep-index");
    let paths = if paths.is_empty() {
        vec![":/".as_ref()]
    } else {
        paths
    };
    if arguments.has("-a --all") {
        changed.extend(git.list("ls-files --full-name -z --others --", &paths));
    } else if arguments.has("-u --include-untracked") {
        changed.extend(git.list(
            "ls-files --full-name -z --others --exclude-standard --",
            &paths,
        ));
    }
    Some(Changes {
        paths: changed,
        source: is_whole.then_some(Source::LaterReset),
    })
}

fn remove(line: &CommandLine, git: &Repository) -> Option<Paths> {
    let arguments = line.arguments("");
    let paths = arguments.paths_from(0);
    if paths.is_empty() || arguments.has("--cached -n") {
        return None;
    }
    Some(git.list("ls-files --full-name -z --", &paths))
}

/// A patch on standard input cannot be read twice, and is not checked.
fn apply(line: &CommandLine, git: &Repository) -> Option<Changes> {
    let arguments = line.arguments("-p -C --whitespace");
    let mut patches = arguments.paths_from(0);
    patches.retain(|patch| *patch != "-" && !patch.as_encoded_bytes().starts_with(b"/dev/"));
    let is_plain = !arguments
        .has("--cached --check --stat --numstat --summary -p --directory --exclude --include");
    if !is_plain || patches.is_empty() {
        return None;
    }
    let rows = git.list("apply --numstat -z --", &patches);
    // Each row has two counts and a path, with tabs between them.
    let path = |row: PathBuf| Some(row.to_str()?.splitn(3, '\t').nth(2)?.into());
    let is_alone = line.name == "apply" && !arguments.has("--index -3 --3way --reject");
    Some(Changes {
        paths: rows.into_iter().filter_map(path).collect(),
        source: is_alone.then_some(Source::Patch),
    })
}

fn head() -> &'static OsStr {
    "HEAD".as_ref()
}

fn range(from: &OsStr, to: &OsStr) -> OsString {
    [from, to].join(OsStr::new(".."))
}

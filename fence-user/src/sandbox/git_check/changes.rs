//! The files in the working tree that a git command would write or remove.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use super::command_line::{Arguments, CommandLine};
use super::layout;
use super::repository::{Paths, Repository};

const CHANGES_NOTHING: &str = "--quit --edit-todo --show-current-patch -h --help --dry-run";
const STRATEGY: &str = "-s --strategy -X --strategy-option";

/// `None` for a command that writes no file, or that git will refuse by itself.
pub fn of(line: &CommandLine, git: &Repository) -> Option<Paths> {
    let changes = match line.name {
        "switch" | "checkout" => checkout,
        "restore" => restore,
        "reset" => reset,
        "merge" => merge,
        "rebase" => rebase,
        "cherry-pick" | "revert" => pick,
        "stash" => stash,
        "rm" => remove,
        "apply" | "am" => apply,
        "sparse-checkout" => layout::sparse_checkout,
        "submodule" => layout::submodule,
        "worktree" => layout::worktree,
        _ => return None,
    };
    match line.arguments("-m") {
        arguments if arguments.has(CHANGES_NOTHING) => None,
        arguments if arguments.has("--abort --continue --skip") => {
            Some(in_progress(&arguments, git))
        }
        _ => changes(line, git),
    }
}

/// The operation may have begun outside the fence.
fn in_progress(arguments: &Arguments, git: &Repository) -> Paths {
    let state = |name| std::fs::read_to_string(git.path_of(name)?).ok();
    let mut paths = match arguments.has("--continue") {
        true => Paths::new(),
        false => git.diff(&["--cached".as_ref()], &[]),
    };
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

fn head() -> &'static OsStr {
    "HEAD".as_ref()
}

fn range(from: &OsStr, dots: &str, to: &OsStr) -> OsString {
    [from, to].join(OsStr::new(dots))
}

fn checkout(line: &CommandLine, git: &Repository) -> Option<Paths> {
    let arguments = line.arguments("-b -B -c -C --create --force-create --orphan --conflict");
    if line.name == "switch" && arguments.has("--orphan") {
        return Some(git.list("ls-files --full-name -z :/", &[]));
    }
    let target = arguments.operands.first().and_then(|name| git.commit(name));
    let paths = arguments.paths_from(target.iter().len());
    if arguments.has("-p --patch") || line.name == "switch" && !paths.is_empty() {
        None
    } else if !paths.is_empty() {
        Some(git.diff(target.as_deref().as_slice(), &paths))
    } else if arguments.has("-f --force --discard-changes") {
        Some(git.diff(&[target.as_deref().unwrap_or(head())], &[]))
    } else {
        Some(git.diff(&[head(), &target?], &[]))
    }
}

fn restore(line: &CommandLine, git: &Repository) -> Option<Paths> {
    let arguments = line.arguments("-s --source --conflict");
    let (is_staged, paths) = (arguments.has("-S --staged"), arguments.paths_from(0));
    if arguments.has("-p --patch")
        || paths.is_empty()
        || is_staged && !arguments.has("-W --worktree")
    {
        return None;
    }
    let source = arguments.value("-s --source").or(is_staged.then(head));
    Some(git.diff(source.as_slice(), &paths))
}

fn reset(line: &CommandLine, git: &Repository) -> Option<Paths> {
    let arguments = line.arguments("");
    let target = || git.commit(arguments.operands.first().unwrap_or(&head()));
    if arguments.has("--hard") {
        Some(git.diff(&[&target()?], &[]))
    } else if arguments.has("--merge --keep") {
        Some(git.diff(&[head(), &target()?], &[]))
    } else {
        None
    }
}

fn merge(line: &CommandLine, git: &Repository) -> Option<Paths> {
    let arguments = line.arguments(&format!(
        "{STRATEGY} -m --message -F --file --into-name --cleanup"
    ));
    if arguments
        .value("-s --strategy")
        .is_some_and(|name| name == "ours")
    {
        return None;
    }
    let mut names = arguments.paths_from(0);
    names.extend(names.is_empty().then_some(OsStr::new("@{upstream}")));
    let mut paths = stashed_first(arguments.has("--autostash"), git);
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
    let branch_at = usize::from(!arguments.has("--root"));
    let branch = git.commit(arguments.operands.get(branch_at).unwrap_or(&head()))?;
    let mut paths = git.diff(&[head(), &branch], &[]);
    paths.extend(stashed_first(arguments.has("--autostash"), git));
    if arguments.has("--root") {
        paths.extend(git.list("ls-tree -r --full-tree --name-only -z", &[&branch]));
        return Some(paths);
    }
    let upstream = git.commit(
        arguments
            .operands
            .first()
            .unwrap_or(&"@{upstream}".as_ref()),
    )?;
    let rewrites = arguments
        .has("--onto -i --interactive -f --force-rebase --no-ff -x --exec --signoff --autosquash");
    if rewrites || !git.is_ancestor(&upstream, &branch) {
        let onto = arguments
            .value("--onto")
            .map_or(Some(upstream.clone()), |name| git.commit(name))?;
        paths.extend(git.diff(&[head(), &onto], &[]));
        paths.extend(git.changed_by(&["--no-merges".as_ref(), &range(&upstream, "..", &branch)]));
    }
    Some(paths)
}

/// What `--autostash` puts back to `HEAD` before the command proper.
fn stashed_first(autostash: bool, git: &Repository) -> Paths {
    if autostash {
        git.diff(&[head()], &[])
    } else {
        Paths::new()
    }
}

fn pick(line: &CommandLine, git: &Repository) -> Option<Paths> {
    let commits = line
        .arguments("--strategy -X --strategy-option -m --mainline --cleanup")
        .paths_from(0);
    (!commits.is_empty()).then(|| git.changed_by(&commits))
}

fn stash(line: &CommandLine, git: &Repository) -> Option<Paths> {
    let arguments = line.arguments("-m --message");
    let show = |at: usize| {
        let stash = arguments.operands.get(at).copied();
        git.list(
            "stash show --name-only --no-renames --include-untracked -z",
            stash.as_slice(),
        )
    };
    let paths = match arguments
        .operands
        .first()
        .map_or(Some("push"), |verb| verb.to_str())?
    {
        "pop" | "apply" => return Some(show(1)),
        "branch" => {
            let stash = arguments
                .operands
                .get(2)
                .copied()
                .unwrap_or("refs/stash".as_ref());
            return Some(&show(2) | &git.diff(&[head(), &range(stash, "^", "".as_ref())], &[]));
        }
        "push" if !arguments.has("-p --patch") => arguments.paths_from(1),
        "save" if !arguments.has("-p --patch") => Vec::new(),
        _ => return None,
    };
    if arguments.has("-S --staged") {
        return Some(git.diff(&["--cached".as_ref()], &paths));
    }
    let mut changed = git.diff(&[head()], &paths);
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
    Some(changed)
}

fn remove(line: &CommandLine, git: &Repository) -> Option<Paths> {
    let arguments = line.arguments("");
    let paths = arguments.paths_from(0);
    (!paths.is_empty() && !arguments.has("--cached -n"))
        .then(|| git.list("ls-files --full-name -z --", &paths))
}

/// A patch on standard input cannot be read twice, and is not checked.
fn apply(line: &CommandLine, git: &Repository) -> Option<Paths> {
    let arguments = line.arguments("-p -C --whitespace");
    let mut patches = arguments.paths_from(0);
    patches.retain(|patch| *patch != "-" && !patch.as_encoded_bytes().starts_with(b"/dev/"));
    let is_plain = !arguments
        .has("--cached --check --stat --numstat --summary -p --directory --exclude --include");
    // Each row has two counts and a path, with tabs between them.
    let path = |row: PathBuf| Some(row.to_str()?.splitn(3, '\t').nth(2)?.into());
    (is_plain && !patches.is_empty()).then(|| {
        git.list("apply --numstat -z --", &patches)
            .into_iter()
            .filter_map(path)
            .collect()
    })
}

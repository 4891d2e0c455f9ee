//! The job's own version of a repository's `logs` directory, with the logins masked.
//!
//! git appends to a reflog and replaces it by a rename, so only a whole directory can stand in for one.
//! The job's entries are added to the user's logs and the user's to the job's, since the list of stashes
//! is a reflog. A mask keeps the length of a line, and changes only its message.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use crate::held::{Tree, path_text};
use crate::os::directory::Directory;
use crate::sandbox::plan::scrubber::{MASK, Scrubber};
use crate::sandbox::search::walk::Walk;

/// Whatever changes a log also changes one of these, or can wait for the end of the run.
const WATCHED: [&str; 2] = ["HEAD", "refs/stash"];

#[derive(Serialize, Deserialize)]
pub struct OwnLogs {
    #[serde(with = "path_text")]
    pub real: PathBuf,
    /// Has the directories `job`, and `base`, which is the job's as it was when the two were last the same.
    #[serde(with = "path_text")]
    store: PathBuf,
}

/// The text of each log, by its path in the directory.
type Logs = BTreeMap<PathBuf, Vec<u8>>;

impl OwnLogs {
    pub fn new(real: PathBuf, store: PathBuf) -> io::Result<Self> {
        let own = Self { real, store };
        fs::create_dir_all(own.job())?;
        fs::create_dir_all(own.base())?;
        Ok(own)
    }

    /// The directory to mount.
    pub fn job(&self) -> PathBuf {
        self.store.join("job")
    }

    fn base(&self) -> PathBuf {
        self.store.join("base")
    }

    pub fn watched(&self) -> Vec<PathBuf> {
        let both = |name| [self.real.join(name), self.job().join(name)];
        WATCHED.into_iter().flat_map(both).collect()
    }

    /// Makes the job's changes to the user's logs.
    pub fn pass_on(&self) -> io::Result<()> {
        let job = read_all(&self.job());
        let base = read_all(&self.base());
        if job == base {
            return Ok(());
        }
        let real = read_all(&self.real);
        // From every log, since a renamed branch takes its entries along.
        let originals = Originals::of(&real);
        for name in changed(&base, &job) {
            let text = merge(
                text_of(&real, name),
                text_of(&base, name),
                text_of(&job, name),
                &originals,
            );
            let is_kept = job.contains_key(name) || !text.is_empty();
            write(
                &self.real.join(name),
                real.get(name),
                is_kept.then_some(&text),
            )?;
            write(&self.base().join(name), base.get(name), job.get(name))?;
        }
        Ok(())
    }

    /// Makes the user's changes to the job's logs.
    pub fn refresh(&self, scrubber: &Scrubber) -> io::Result<()> {
        let mut masked = read_all(&self.real);
        for (name, text) in &mut masked {
            *text = scrubber.git_log(&self.real.join(name), text);
        }
        let base = read_all(&self.base());
        let job = read_all(&self.job());
        for name in changed(&base, &masked) {
            // If the job has just changed it, that is passed on first.
            if job.get(name) == base.get(name) {
                write(&self.job().join(name), base.get(name), masked.get(name))?;
                write(&self.base().join(name), base.get(name), masked.get(name))?;
            }
        }
        Ok(())
    }
}

/// The user's lines, by what no mask changes and `git stash drop` does not rewrite.
struct Originals<'a>(HashMap<&'a [u8], Vec<&'a [u8]>>);

impl<'a> Originals<'a> {
    fn of(logs: &'a Logs) -> Self {
        let mut messages = HashMap::<_, Vec<_>>::new();
        for line in logs.values().flat_map(|it| it.lines_with_terminator()) {
            if let Some((event, message)) = parts(line) {
                messages.entry(event).or_default().push(message);
            }
        }
        Self(messages)
    }

    fn unmask(&self, line: &[u8]) -> Vec<u8> {
        let original = parts(line).and_then(|(event, masked)| {
            let fits = |(it, seen): (&u8, &u8)| it == seen || *seen == MASK;
            let mut messages = self.0.get(event)?.iter();
            messages.find(|it| it.len() == masked.len() && it.iter().zip(masked).all(fits))
        });
        match original {
            Some(message) => [&line[..line.len() - message.len()], message].concat(),
            None => line.into(),
        }
    }
}

/// The new value of the ref with who set it and when, and the message.
fn parts(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let (_old_value, rest) = line.split_once_str(" ")?;
    rest.split_once_str("\t")
}

/// The job's lines, without those that the user has removed since `base`, and then the user's new ones.
fn merge(real: &[u8], base: &[u8], job: &[u8], originals: &Originals) -> Vec<u8> {
    let lines =
        |text: &[u8]| Vec::from_iter(text.lines_with_terminator().map(|it| originals.unmask(it)));
    let base = HashSet::<Vec<u8>>::from_iter(lines(base));
    let job = lines(job);
    let in_job = HashSet::<&[u8]>::from_iter(job.iter().map(Vec::as_slice));
    let in_real = HashSet::<&[u8]>::from_iter(real.lines_with_terminator());
    let mut text = Vec::new();
    for line in &job {
        if in_real.contains(&line[..]) || !base.contains(line) {
            text.extend(line);
        }
    }
    for line in real.lines_with_terminator() {
        if !base.contains(line) && !in_job.contains(line) {
            text.extend(line);
        }
    }
    text
}

/// The logs that differ, the removed ones first: a directory may take the place of one.
fn changed<'a>(old: &'a Logs, new: &'a Logs) -> Vec<&'a PathBuf> {
    let names = BTreeSet::from_iter(old.keys().chain(new.keys())).into_iter();
    let mut names = Vec::from_iter(names.filter(|name| old.get(*name) != new.get(*name)));
    names.sort_by_key(|name| new.contains_key(*name));
    names
}

fn text_of<'a>(logs: &'a Logs, name: &Path) -> &'a [u8] {
    logs.get(name).map_or(&[], Vec::as_slice)
}

fn read_all(top: &Path) -> Logs {
    let mut logs = Logs::new();
    Walk::whole(top).each(|directory, entry| {
        let path = directory.join(&entry.name);
        if entry.kind.is_file()
            && path.extension().is_none_or(|it| it != "lock")
            && let Ok(name) = path.strip_prefix(top)
            && let Ok(text) = Directory::open(directory).and_then(|it| it.read(&entry.name))
        {
            logs.insert(name.into(), text);
        }
    });
    logs
}

/// Appends where it can, so that a line which git adds meanwhile is not lost.
fn write(path: &Path, old: Option<&Vec<u8>>, new: Option<&Vec<u8>>) -> io::Result<()> {
    let above = path.with_file_name("");
    let directory = Directory::from(Tree::real()?.make_directories(&above, 0o777)?);
    let name = Path::new(path.file_name().unwrap_or_default());
    let Some(new) = new else {
        return directory.remove(name);
    };
    let Some(added) = new.strip_prefix(old.map_or(&[][..], Vec::as_slice)) else {
        return directory.replace(name, new);
    };
    // The logs of deleted branches leave their directory behind.
    let _ = fs::remove_dir(directory.join(name));
    if old.is_some() && added.is_empty() {
        return Ok(());
    }
    let mut options = File::options();
    options.append(true).create(true);
    options.custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    options.open(directory.join(name))?.write_all(added)
}

//! Which version of the user's `.git/config` to go back to, if the job has written to the file itself.
//!
//! The job can do that for a moment after a save of the user's has taken the mount away. The report of its
//! write may come late: after the keeper has read the file, or after the user's next save has copied it.

use fence_sys::file_handle::FileHandle;
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub struct TrustedVersions {
    earlier: Vec<Version>,
    newest: Version,
}

#[derive(Default, Serialize, Deserialize)]
struct Version {
    text: Vec<u8>,
    /// The files that were saved as `.git/config` while this version was the newest.
    followed_by: Vec<FileHandle>,
}

/// The place of a version in the history.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct VersionNumber(usize);

impl TrustedVersions {
    pub fn newest(&self) -> &[u8] {
        &self.newest.text
    }

    /// Every save that `text` may have come from must have been passed to [`Self::saved`].
    pub fn add(&mut self, text: &[u8]) {
        if text == self.newest() {
            return;
        }
        let version = Version {
            text: text.into(),
            followed_by: Vec::new(),
        };
        let replaced = std::mem::replace(&mut self.newest, version);
        if !replaced.followed_by.is_empty() {
            self.earlier.push(replaced);
        }
    }

    pub fn saved(&mut self, file: &FileHandle) {
        if !self.newest.followed_by.contains(file) {
            self.newest.followed_by.push(file.clone());
        }
    }

    /// The last version that can hold nothing of what was written to `file`.
    pub fn before(&self, file: Option<&FileHandle>) -> VersionNumber {
        let precedes = |version: &Version| file.is_some_and(|it| version.followed_by.contains(it));
        let position = self.earlier.iter().position(precedes);
        VersionNumber(position.unwrap_or(self.earlier.len()))
    }

    /// Forgets the later versions. A write to any of the later files now leads back here too.
    pub fn go_back_to(&mut self, VersionNumber(number): VersionNumber) -> &[u8] {
        for mut version in self.earlier.drain(number..).rev() {
            version.followed_by.append(&mut self.newest.followed_by);
            self.newest = version;
        }
        self.newest()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn new_file() -> FileHandle {
        FileHandle::of(tempfile::tempfile().unwrap()).unwrap()
    }

    #[test]
    fn a_late_write_leads_back_past_every_save_that_may_have_copied_it() {
        let [first, second] = [new_file(), new_file()];
        let mut versions = TrustedVersions::default();
        versions.add(b"clean");
        versions.saved(&first);
        versions.add(b"planted");
        versions.saved(&second);
        versions.add(b"planted and edited");

        let number = versions.before(Some(&first));
        assert_eq!(versions.go_back_to(number), b"clean");

        versions.add(b"newer");
        let number = versions.before(Some(&second));
        assert_eq!(versions.go_back_to(number), b"clean");
    }

    #[test]
    fn a_file_of_the_jobs_own_leads_to_the_newest_version() {
        let mut versions = TrustedVersions::default();
        versions.add(b"first");
        versions.saved(&new_file());
        versions.add(b"second");

        let number = versions.before(Some(&new_file()));
        assert_eq!(versions.go_back_to(number), b"second");
    }
}

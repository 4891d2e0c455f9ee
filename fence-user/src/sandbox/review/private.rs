//! What the keeper looks after in the job's own versions of the user's directories.

use std::os::fd::RawFd;
use std::path::PathBuf;
use std::time::Instant;

use fence_core::printable::{printable, shown};
use fence_wire::warden::Request;

use super::caches::CacheSet;
use crate::held::Held;
use crate::sandbox::agents::sessions::Sessions;
use crate::sandbox::agents::sign_in::SignIn;
use crate::sandbox::own_home::OwnHome;

#[derive(Default)]
pub struct PrivateState {
    pub sign_ins: Vec<SignIn>,
    pub sessions: Vec<Sessions>,
    pub caches: Option<CacheSet>,
    /// It is in `caches`.
    pub home: Option<OwnHome>,
}

impl PrivateState {
    pub(super) fn is_empty(&self) -> bool {
        self.sign_ins.is_empty() && self.sessions.is_empty() && self.caches.is_none()
    }

    pub(super) fn descriptor(&self) -> Option<RawFd> {
        self.caches.as_ref().map(|set| set.lock.descriptor())
    }

    pub(super) fn ask(&self, request: &mut Request) {
        if let Some(home) = &self.home {
            home.ask(request);
        }
    }

    /// The files whose changes call for [`Self::sync`].
    pub(super) fn watched(&self) -> impl Iterator<Item = PathBuf> {
        self.sign_ins
            .iter()
            .flat_map(|sign_in| &sign_in.files)
            .flat_map(|file| [file.real.clone(), file.copy.clone()])
    }

    pub(super) fn sync(&mut self) {
        for sign_in in &mut self.sign_ins {
            // Ignore an error: a file may be half written. `finish` reports what still fails.
            let _ = sign_in.sync();
        }
    }

    /// When [`Self::sync`] is due although no file has changed.
    pub(super) fn retry_at(&self) -> Option<Instant> {
        self.sign_ins.iter().filter_map(|it| it.retry_at).min()
    }

    /// Call it once the job is gone. Returns lines for the user.
    pub(super) fn finish(self, held: Option<&Held>) -> Vec<String> {
        let mut lines = Vec::new();
        for sign_in in self.sign_ins {
            let paths = Vec::from_iter(sign_in.files.iter().map(|file| shown(&file.real)));
            match sign_in.finish() {
                Ok(more) => lines.extend(more),
                Err(error) => lines.push(format!(
                    "a sign-in in the job may not have reached {}: {}",
                    paths.join(" and "),
                    printable(&format!("{error:#}"))
                )),
            }
        }
        for sessions in &self.sessions {
            lines.extend(sessions.sync());
        }
        if let Some(home) = self.home {
            lines.extend(home.finish(held));
        }
        if let Some(caches) = self.caches {
            match caches.finish() {
                Ok(None) => {}
                Ok(Some(line)) => lines.push(line),
                Err(error) => lines.push(format!("cannot trim the package caches: {error:#}")),
            }
        }
        lines
    }
}

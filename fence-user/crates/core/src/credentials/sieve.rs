//! Decides on the entries of one file, and notes what it decided.

use std::path::PathBuf;

use serde_json::{Map, Value};

use super::logins::without_logins;
use super::reach::{Reach, ServiceHost};
use super::table::TABLE;
use crate::policy::Context;

/// What is left of a file for the job.
pub struct Sifted {
    /// The job's version, if it is not the user's.
    pub text: Option<String>,
    /// Whether a credential is left in it.
    pub has_credential: bool,
    /// The files that hold the keys of removed entries. A relative path starts beside the file.
    pub key_files: Vec<PathBuf>,
}

/// Whom an entry is for.
#[derive(Clone, Copy)]
pub(super) enum Owner<'a> {
    /// A URL or a host, as the file writes it.
    At(&'a str),
    /// A service of the table.
    Service(&'static str),
    Unknown,
}

pub(super) struct Sieve<'a> {
    pub reach: &'a Reach,
    pub context: &'a Context,
    pub key_files: Vec<PathBuf>,
    has_kept: bool,
    has_removed: bool,
}

impl<'a> Sieve<'a> {
    pub fn new(reach: &'a Reach, context: &'a Context) -> Self {
        Self {
            reach,
            context,
            key_files: Vec::new(),
            has_kept: false,
            has_removed: false,
        }
    }

    /// Whether the job gets a credential of `owner`.
    pub fn keeps(&mut self, owner: Owner) -> bool {
        let is_open = self.is_open(owner);
        self.note(is_open)
    }

    pub fn is_open(&self, owner: Owner) -> bool {
        match owner {
            Owner::At(text) => match ServiceHost::parse(&self.context.expand_variables(text)) {
                Some(to) => self.reach.opens(&to),
                None => self.reach.is_unlimited(),
            },
            Owner::Service(name) => {
                let variable = |name: &str| self.context.variable(name);
                self.reach.opens_service(&TABLE.services[name], &variable)
            }
            Owner::Unknown => self.reach.is_unlimited(),
        }
    }

    /// Whether the job gets the variable `name`, if that is a well-known one. `beside` has the variables
    /// that are set with it, one of which may be a URL that it is for.
    pub fn opens_variable(&self, name: &str, beside: &Map<String, Value>) -> Option<bool> {
        let service = TABLE.service_of_variable(name)?;
        let variable = |name: &str| match beside.get(name).and_then(Value::as_str) {
            Some(value) => Some(value.as_ref()),
            None => self.context.variable(name),
        };
        let mut urls = beside
            .values()
            .filter_map(Value::as_str)
            .filter(|it| it.starts_with("http"));
        let is_for_listed_url = urls.any(|url| self.reach.opens_url(url));
        Some(
            is_for_listed_url
                || self.reach.passes_variable(name)
                || self.reach.opens_service(service, &variable),
        )
    }

    /// Records that a credential was kept or removed, and returns `is_kept`.
    pub fn note(&mut self, is_kept: bool) -> bool {
        self.has_kept |= is_kept;
        self.has_removed |= !is_kept;
        is_kept
    }

    /// `text` without the logins in URLs that the job does not get.
    pub fn sift_logins(&mut self, text: &str) -> String {
        without_logins(text, |host| self.keeps(Owner::At(host)))
    }

    /// `text` is the file without the entries that were removed.
    pub fn finish(self, text: String) -> Sifted {
        Sifted {
            text: self.has_removed.then_some(text),
            has_credential: self.has_kept,
            key_files: self.key_files,
        }
    }
}

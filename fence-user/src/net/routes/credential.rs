//! The value of a key or a token.

use std::ffi::OsStr;

use anyhow::{Context as _, Result, ensure};
use fence_core::policy::{Context, Variable};
use hyper::header::HeaderValue;
use rustix::rand::{GetRandomFlags, getrandom};

/// It has neither `Debug` nor `Display`, so that no message can show it.
pub struct Credential(String);

impl Credential {
    /// `purpose` names the credential in an error, as in `key for URL`.
    pub fn from_variable(name: &Variable, purpose: &str, context: &Context) -> Result<Self> {
        let value = context.variable(name.as_str()).map(OsStr::to_string_lossy);
        let value = value.filter(|value| !value.trim().is_empty());
        let value = value.with_context(|| {
            let sudo = match context.variable("SUDO_USER") {
                Some(_) => format!(", and pass it through sudo with --preserve-env={name}"),
                None => String::new(),
            };
            format!("{name} is unset or empty, so there is no {purpose}; export it{sudo}")
        })?;
        // A value that was read from a file often ends in a line break.
        let value = value.trim();
        ensure!(
            value.bytes().all(|byte| matches!(byte, b' '..=b'~')),
            "{name} has a line break or a character outside ASCII, which no header can carry; correct it"
        );
        Ok(Self(value.into()))
    }

    pub fn new(value: String) -> Self {
        Self(value)
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    pub fn in_header(&self, before: &str, after: &str) -> Result<HeaderValue> {
        let mut value = HeaderValue::try_from([before, &self.0, after].concat())?;
        value.set_sensitive(true);
        Ok(value)
    }
}

/// A new stand-in. Its last 20 characters are fixed, because Claude Code remembers by them that the
/// user has approved a key.
pub fn stand_in() -> Result<String> {
    let mut random = [0; 16];
    getrandom(&mut random, GetRandomFlags::empty())?;
    let random = u128::from_ne_bytes(random);
    Ok(format!("fence-{random:032x}-stand-in-for-the-key"))
}

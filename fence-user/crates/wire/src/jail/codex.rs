//! What the supervisor and the Codex wrapper agree on.
//!
//! Codex does not read [`URL_VARIABLE`], so under a route it gets the URL on its command line. In the
//! jail, fence stands first on `PATH` as `codex`, and adds the option.

use std::env::split_paths;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

/// Where `fence` is mounted to act as the wrapper.
pub const WRAPPER: &str = "/run/fence/bin/codex";
pub const NAME: &str = "codex";
pub const URL_VARIABLE: &str = "OPENAI_BASE_URL";

/// The arguments that point Codex at `url`.
pub fn url_arguments(url: &OsStr) -> [OsString; 2] {
    let setting = [OsStr::new("openai_base_url"), url].join(OsStr::new("="));
    ["--config".into(), setting]
}

/// The places where the real Codex may be, given the value of `PATH`.
pub fn candidates(path: &OsStr) -> impl Iterator<Item = PathBuf> {
    split_paths(path)
        .map(|directory| directory.join(NAME))
        .filter(|program| program != Path::new(WRAPPER))
}

//! Where a tool keeps a credential.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::policy::{Context, Open, decode};

/// The most that is read of a file of settings.
const MAX_BYTES: u64 = 1 << 20;

/// An XDG base directory.
struct BaseDirectory {
    /// How the table writes it.
    name: &'static str,
    variable: &'static str,
    /// Where it is in the home by default.
    default: &'static str,
}

#[rustfmt::skip]
const BASE_DIRECTORIES: [BaseDirectory; 4] = [
    BaseDirectory { name: "{cache}", variable: "XDG_CACHE_HOME", default: ".cache" },
    BaseDirectory { name: "{config}", variable: "XDG_CONFIG_HOME", default: ".config" },
    BaseDirectory { name: "{data}", variable: "XDG_DATA_HOME", default: ".local/share" },
    BaseDirectory { name: "{state}", variable: "XDG_STATE_HOME", default: ".local/state" },
];

/// A path as the table writes it.
#[derive(Deserialize)]
pub struct Location(String);

impl Location {
    /// Every path that it may stand for. A default place counts even where a variable names another,
    /// since the job could read both. The last component may have a `*`.
    pub fn paths(&self, context: &Context) -> Vec<PathBuf> {
        let (start, rest) = self.0.split_once('/').unwrap_or((&self.0, ""));
        let in_variable = |name: &str| {
            let paths = context
                .variable(name)
                .into_iter()
                .flat_map(std::env::split_paths);
            let paths = paths.filter(|path| !path.as_os_str().is_empty());
            Vec::from_iter(paths.map(|path| context.cwd.join(path)))
        };
        let mut tops = Vec::new();
        if let Some(base) = BASE_DIRECTORIES.iter().find(|base| base.name == start) {
            tops.extend(in_variable(base.variable));
            tops.extend(context.homes().map(|home| home.join(base.default)));
        } else if let Some(name) = start.strip_prefix('$') {
            tops.extend(in_variable(name));
        } else if start == "~" {
            tops.extend(context.homes().map(PathBuf::from));
        } else {
            tops.push("/".into());
        }
        let below = |top: &PathBuf| top.iter().chain(Path::new(rest)).collect();
        tops.iter().map(below).collect()
    }
}

/// Empty if `file` cannot be read.
pub(super) fn read_text(file: &Path, context: &Context) -> String {
    match context.files.read(file, Open::Regular, MAX_BYTES) {
        Ok((_, bytes)) => decode(&bytes).unwrap_or_default(),
        Err(_) => String::new(),
    }
}

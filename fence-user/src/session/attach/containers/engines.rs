//! Whether this host has a container engine.

use std::path::Path;

use fence_common::engines::EngineFacts;

/// The program that filters packet sockets runs for every new socket of the machine, so it is loaded
/// only if this is true.
pub fn has_engine() -> bool {
    let mut paths = EngineFacts::all().flat_map(|engine| engine.installed_at);
    paths.any(|path| Path::new(path).exists())
}

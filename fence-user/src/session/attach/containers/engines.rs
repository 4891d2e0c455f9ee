//! Whether this host has a container engine.

use std::path::Path;

const SIGNS: [&str; 5] = [
    "/run/containerd/containerd.sock",
    "/run/docker.sock",
    "/usr/bin/containerd",
    "/usr/bin/dockerd",
    "/usr/bin/podman",
];

/// The program that filters packet sockets runs for every new socket of the machine, so it is loaded
/// only if this is true.
pub fn has_engine() -> bool {
    SIGNS.iter().any(|path| Path::new(path).exists())
}

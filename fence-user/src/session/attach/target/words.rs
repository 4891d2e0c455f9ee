//! How the targets of `fence attach` are named in messages and in the receipt.

use std::path::PathBuf;

use fence_wire::coverage::Coverage;

pub fn describe(coverage: &Coverage) -> String {
    if coverage.is_host {
        "the host".into()
    } else {
        list(coverage.targets())
    }
}

pub fn list(directories: &[PathBuf]) -> String {
    Vec::from_iter(directories.iter().map(|it| it.to_string_lossy())).join(", ")
}

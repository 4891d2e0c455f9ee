//! Checks that the code that runs as root stays small enough to review.

use std::collections::BTreeSet;
use std::process::Command;

const MAX_CRATES: usize = 40;
/// Parts of the names of async runtimes, argument parsers, and YAML, DNS and HTTP libraries.
const FORBIDDEN: [&str; 12] = [
    "tokio",
    "clap",
    "yaml",
    "saphyr",
    "hickory",
    "dns",
    "resolv",
    "http",
    "hyper",
    "url",
    "fence-core",
    "fence-user",
];

#[test]
fn the_helper_has_few_crates_and_no_parser_for_the_network_or_a_policy() {
    let tree = Command::new(env!("CARGO"))
        .args([
            "tree",
            "--locked",
            "--offline",
            "--package=fence-helper",
            "--edges=normal",
            "--prefix=none",
            "--format={p}",
        ])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .unwrap();
    assert!(
        tree.status.success(),
        "{}",
        String::from_utf8_lossy(&tree.stderr)
    );
    let tree = String::from_utf8(tree.stdout).unwrap();
    let crates: BTreeSet<Vec<_>> =
        (tree.lines().map(|line| line.split(' ').take(2).collect())).collect();

    assert!(crates.iter().any(|package| package[0] == "aya"), "{tree}");
    assert!(
        crates.len() <= MAX_CRATES,
        "{} crates: {crates:?}",
        crates.len()
    );
    for package in &crates {
        assert!(
            !FORBIDDEN.iter().any(|part| package[0].contains(part)),
            "{package:?} would run as root"
        );
    }
}

/// Cargo makes all of a package's dependencies available to each of its binaries, but links only
/// those that the binary uses. So the helper's `main` must use no crate but `fence_helper`.
#[test]
fn the_helpers_binary_names_no_other_crate() {
    let source = include_str!("../../../src/bin/fence-helper.rs");
    let words: String = source.split_whitespace().collect();
    assert_eq!(
        words,
        "fnmain()->std::process::ExitCode{fence_helper::main()}"
    );
}

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::index::TreeIndex;
use super::*;

const BUDGET: usize = 100_000;

fn marks(scan: &Scan) -> BTreeMap<&Path, Marks> {
    scan.index.marked().collect()
}

/// Waits for the next tick of the clock that stamps files, before which no listing is kept.
fn settle() {
    let now = || rustix::time::clock_gettime(rustix::time::ClockId::RealtimeCoarse);
    let fine = rustix::time::clock_gettime(rustix::time::ClockId::Realtime);
    while now() <= fine {
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
}

#[test]
fn only_changed_directories_are_listed_again_even_if_their_mtime_is_set_back() {
    let root = tempfile::tempdir().unwrap();
    let deep = root.path().join("a/b/c");
    fs::create_dir_all(&deep).unwrap();
    settle();
    let first = TreeIndex::default().refresh(root.path(), BUDGET);
    let second = first.index.refresh(root.path(), BUDGET);
    assert_eq!((first.listed, second.listed), (4, 0));

    let modified = deep.metadata().unwrap().modified().unwrap();
    fs::write(deep.join(".envrc"), "").unwrap();
    fs::File::open(&deep)
        .unwrap()
        .set_modified(modified)
        .unwrap();
    let third = second.index.refresh(root.path(), BUDGET);
    assert_eq!(third.listed, 1);
    assert!(marks(&third)[Path::new("a/b/c")].may_have(".envrc"));
}

#[test]
fn a_walk_that_ran_out_of_budget_is_finished_by_later_ones() {
    let root = tempfile::tempdir().unwrap();
    fs::create_dir_all(root.path().join("a/b/c/d/.vscode")).unwrap();
    settle();
    let first = TreeIndex::default().refresh(root.path(), 40);
    assert!(first.incomplete && marks(&first).is_empty());
    let second = first.index.refresh(root.path(), 40);
    assert!(!second.incomplete && marks(&second).contains_key(Path::new("a/b/c/d")));
}

#[test]
fn a_saved_index_is_loaded_for_its_own_root_and_ignored_once_damaged() {
    let root = tempfile::tempdir().unwrap();
    let state = tempfile::tempdir().unwrap();
    for number in 0..300 {
        fs::create_dir(root.path().join(number.to_string())).unwrap();
    }
    settle();
    let store = IndexStore::new(state.path());
    let listed = || store.load(root.path()).refresh(root.path(), BUDGET).listed;
    store.save(
        root.path(),
        &TreeIndex::default().refresh(root.path(), BUDGET),
    );
    assert_eq!((listed(), store.load(state.path()).nodes.len()), (0, 0));

    let file = fs::read_dir(state.path().join("trees"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    let whole = fs::read(&file).unwrap();
    let mut flipped = whole.clone();
    flipped[100] ^= 1;
    for damaged in [&whole[..whole.len() - 1], &whole[..3], &flipped] {
        fs::write(&file, damaged).unwrap();
        assert_eq!(listed(), 301);
    }
}

fn any_path() -> impl Strategy<Value = PathBuf> {
    let name = prop::sample::select(vec!["a", "b", ".git", ".vscode", "HEAD", "objects", "refs"]);
    prop::collection::vec(name, 1..4).prop_map(PathBuf::from_iter)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_refreshed_index_finds_what_a_new_one_does(
        rounds in prop::collection::vec((prop::collection::vec((0..6, any_path(), any_path()), 1..8), any::<bool>()), 8),
    ) {
        let root = tempfile::tempdir().unwrap();
        let mut index = TreeIndex::default();
        for (changes, has_settled) in rounds {
            for (change, path, other) in changes {
                let path = root.path().join(path);
                let other = root.path().join(other);
                // Many of these fail, as when the path is missing.
                let _ = match change {
                    0 | 1 => fs::create_dir_all(path),
                    2 => fs::write(path, ""),
                    3 => fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path)),
                    4 => fs::rename(path, other),
                    _ => fs::rename(&path, &other).and_then(|()| symlink(other, path)),
                };
            }
            if has_settled {
                settle();
            }
            let kept = index.refresh(root.path(), BUDGET);
            let new = TreeIndex::default().refresh(root.path(), BUDGET);
            prop_assert_eq!(marks(&kept), marks(&new));
            index = kept.index;
        }
    }
}

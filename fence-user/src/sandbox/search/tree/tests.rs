use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::index::TreeIndex;
use super::*;
use crate::os::directory::Directory;
use crate::sandbox::search::walk::DIRECTORY_COST;

fn marks(scan: &Scan) -> BTreeMap<&Path, Marks> {
    scan.index.marked().collect()
}

fn linked(scan: &Scan) -> BTreeSet<PathBuf> {
    let mut paths = BTreeSet::new();
    for (directory, links) in scan.index.linked() {
        paths.extend(links.iter().map(|it| directory.join(scan.index.name(it))));
    }
    paths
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
    let first = TreeIndex::default().refresh(root.path(), Links::Noted);
    let second = first.index.refresh(root.path(), Links::Noted);
    assert_eq!((first.unsaved, second.unsaved), (3 + 4 * DIRECTORY_COST, 0));

    let modified = deep.metadata().unwrap().modified().unwrap();
    fs::write(deep.join(".envrc"), "").unwrap();
    fs::File::open(&deep)
        .unwrap()
        .set_modified(modified)
        .unwrap();
    settle();
    let third = second.index.refresh(root.path(), Links::Noted);
    assert_eq!(third.unsaved, 1 + DIRECTORY_COST);
    assert!(marks(&third)[Path::new("a/b/c")].may_have(".envrc"));
}

#[test]
fn a_protected_name_too_deep_for_a_path_closes_a_directory_above_it() {
    let root = tempfile::tempdir().unwrap();
    let name = "d".repeat(200);
    let mut deepest = Directory::open(&root.path().canonicalize().unwrap()).unwrap();
    for _ in 0..50 {
        deepest = deepest.subdirectory(&name).unwrap();
    }
    let scan = || TreeIndex::default().refresh(root.path(), Links::Noted);
    assert!(scan().locked.is_empty() && scan().unfinished.is_empty());
    fs::write(deepest.join(".envrc"), "").unwrap();
    let locked = scan().locked;
    assert!(locked.len() == 1 && locked[0].is_dir() && locked[0] != root.path());
}

#[test]
fn a_new_link_near_the_root_or_among_gits_objects_has_the_whole_tree_checked() {
    for witness in ["near", ".git/objects/ab/cd"] {
        let top = tempfile::tempdir().unwrap();
        let root = top.path().join("root");
        for number in 0..500 {
            fs::create_dir_all(root.join(format!("a/{number}"))).unwrap();
        }
        for file in [witness, ".git/HEAD", ".git/refs/x", "a/1/b/c/far"] {
            fs::create_dir_all(root.join(file).parent().unwrap()).unwrap();
            fs::write(root.join(file), "").unwrap();
        }
        settle();
        let first = TreeIndex::default().refresh(&root, Links::Rechecked);
        fs::hard_link(root.join(witness), top.path().join("one")).unwrap();
        fs::hard_link(root.join("a/1/b/c/far"), top.path().join("two")).unwrap();
        let second = first.index.refresh(&root, Links::Rechecked);
        let expected = [witness, "a/1/b/c/far"].map(PathBuf::from);
        assert_eq!(linked(&second), BTreeSet::from(expected));
    }
}

#[test]
fn the_old_name_of_a_newly_linked_file_is_found_in_an_unchanged_directory() {
    let root = tempfile::tempdir().unwrap();
    fs::create_dir(root.path().join("a")).unwrap();
    fs::write(root.path().join("a/old"), "").unwrap();
    settle();
    let first = TreeIndex::default().refresh(root.path(), Links::Noted);
    fs::hard_link(root.path().join("a/old"), root.path().join("new")).unwrap();
    let second = first.index.refresh(root.path(), Links::Noted);
    assert_eq!(linked(&second), ["a/old".into(), "new".into()].into());
}

#[test]
fn a_saved_index_is_loaded_for_its_own_root_and_ignored_once_damaged() {
    let root = tempfile::tempdir().unwrap();
    let state = tempfile::tempdir().unwrap();
    for number in 0..400 {
        fs::create_dir(root.path().join(number.to_string())).unwrap();
    }
    settle();
    let store = IndexStore::new(state.path(), root.path(), Links::Noted);
    let listed = || store.load().refresh(root.path(), Links::Noted).unsaved;
    store.save(&mut TreeIndex::default().refresh(root.path(), Links::Noted));
    let other = IndexStore::new(state.path(), state.path(), Links::Noted);
    assert_eq!((listed(), other.load().nodes.len()), (0, 0));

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
        assert_eq!(listed(), 400 + 401 * DIRECTORY_COST);
    }
}

#[test]
fn told_what_changed_a_refresh_looks_only_there() {
    let root = tempfile::tempdir().unwrap();
    let at = |path: &str| root.path().join(path);
    let places = ["named/a", "tree/a/b", "unnamed/a"];
    for place in places {
        fs::create_dir_all(at(place)).unwrap();
    }
    settle();
    let first = TreeIndex::default().refresh(root.path(), Links::Noted);
    for place in places {
        fs::write(at(place).join(".envrc"), "").unwrap();
    }
    let changed = fence_wire::warden::Changed {
        directories: [at("named/a").into()].into(),
        trees: [at("tree").into()].into(),
    };
    let second = first
        .index
        .refresh_where(root.path(), Links::Noted, Some(&changed));
    let marked = Vec::from_iter(second.index.marked().map(|(path, _)| path));
    assert_eq!(marked, ["named/a", "tree/a/b"].map(std::path::Path::new));

    let third = second.index.refresh(root.path(), Links::Noted);
    assert_eq!(third.index.marked().count(), 3);
}

fn any_path() -> impl Strategy<Value = PathBuf> {
    let name = prop::sample::select(vec!["a", "b", ".git", ".vscode", "HEAD", "objects", "refs"]);
    prop::collection::vec(name, 1..4).prop_map(PathBuf::from_iter)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_refreshed_index_finds_what_a_new_one_does(
        rounds in prop::collection::vec((prop::collection::vec((0..7, any_path(), any_path()), 1..8), any::<bool>()), 8),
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
                    5 => fs::hard_link(path, other),
                    _ => fs::rename(&path, &other).and_then(|()| symlink(other, path)),
                };
            }
            if has_settled {
                settle();
            }
            let kept = index.refresh(root.path(), Links::Noted);
            let new = TreeIndex::default().refresh(root.path(), Links::Noted);
            prop_assert_eq!(marks(&kept), marks(&new));
            prop_assert!(linked(&kept).is_superset(&linked(&new)));
            index = kept.index;
        }
    }
}

//! Maps and sets of paths, by subtree. Paths sort with each directory just before what is in it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::path::{Path, PathBuf};

/// The entries at and below `top`.
pub fn below<'a, T>(
    map: &'a BTreeMap<PathBuf, T>,
    top: &'a Path,
) -> impl Iterator<Item = (&'a PathBuf, &'a T)> {
    let from = map.range::<Path, _>((Bound::Included(top), Bound::Unbounded));
    from.take_while(move |(path, _)| path.starts_with(top))
}

pub fn paths_below<'a>(
    set: &'a BTreeSet<PathBuf>,
    top: &'a Path,
) -> impl Iterator<Item = &'a PathBuf> {
    let from = set.range::<Path, _>((Bound::Included(top), Bound::Unbounded));
    from.take_while(move |path| path.starts_with(top))
}

pub fn remove_below<T>(map: &mut BTreeMap<PathBuf, T>, top: &Path) -> BTreeMap<PathBuf, T> {
    let paths = Vec::from_iter(below(map, top).map(|(path, _)| path.clone()));
    paths.iter().filter_map(|it| map.remove_entry(it)).collect()
}

pub fn move_below<T>(map: &mut BTreeMap<PathBuf, T>, from: &Path, to: &Path) {
    for (path, value) in remove_below(map, from) {
        map.insert(moved(&path, from, to), value);
    }
}

pub fn copy_below<T: Clone>(map: &mut BTreeMap<PathBuf, T>, from: &Path, to: &Path) {
    let copies = below(map, from).map(|(path, value)| (moved(path, from, to), value.clone()));
    let copies = Vec::from_iter(copies);
    map.extend(copies);
}

pub fn copy_paths_below(set: &mut BTreeSet<PathBuf>, from: &Path, to: &Path) {
    let copies = Vec::from_iter(paths_below(set, from).map(|path| moved(path, from, to)));
    set.extend(copies);
}

/// Where `path` is, once `from` has been renamed to `to`.
pub fn moved(path: &Path, from: &Path, to: &Path) -> PathBuf {
    match path.strip_prefix(from) {
        Ok(rest) => to.iter().chain(rest).collect(),
        Err(_) => path.into(),
    }
}

//! Reads an index that a job may have written, without git.

use gix_index::decode::Options;

use super::record::Hash;

/// Whether two indexes are known to stage the same. git rewrites one whenever a file's times change.
pub fn stage_the_same(old: Option<&[u8]>, new: Option<&[u8]>, hash: Hash) -> bool {
    let whole = |bytes: Option<&[u8]>| match bytes {
        Some(bytes) => parse(bytes, hash).filter(|index| index.link().is_none()),
        None => Some(gix_index::State::new(hash.kind())),
    };
    let is_same = |(old, new): (gix_index::State, gix_index::State)| {
        old.entries().len() == new.entries().len()
            && old.entries().iter().zip(new.entries()).all(|(a, b)| {
                a.id == b.id
                    && a.mode == b.mode
                    && a.stage_raw() == b.stage_raw()
                    && a.path(&old) == b.path(&new)
            })
    };
    old == new || whole(old).zip(whole(new)).is_some_and(is_same)
}

/// The entries of a split index that are in its shared part are missing.
fn parse(bytes: &[u8], hash: Hash) -> Option<gix_index::State> {
    let options = Options {
        thread_limit: Some(1),
        alloc_limit_bytes: Some(bytes.len().saturating_mul(16).max(1 << 20)),
        ..Options::default()
    };
    let now = gix_index::State::new(hash.kind()).timestamp();
    let parsed = gix_index::State::from_bytes(bytes, now, hash.kind(), options);
    parsed.ok().map(|(index, _)| index)
}

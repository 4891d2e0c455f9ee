//! The files in `policies/credentials.toml`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use fence_core::credentials::{Format, Location, Reach, TABLE};
use fence_core::policy::FileMode;

use super::findings::{Findings, Place};
use crate::workspace::private::sign_in_files;

/// Returns the text that the job sees of the files with entries for several hosts.
pub fn find(findings: &mut Findings, reach: &Reach) -> Result<String> {
    let context = findings.context;
    for service in TABLE.services.values() {
        for place in places(findings, &service.files) {
            if reach.opens_service(service, &|name| context.variable(name)) {
                findings.leave(&place);
            } else {
                findings.hide(&place);
            }
        }
    }
    let mut visible = String::new();
    for (format, locations) in &TABLE.formats {
        for place in places(findings, locations) {
            visible += &sift(findings, &place, *format, reach).unwrap_or_default();
        }
    }

    let policy = &findings.loaded.policy;
    let is_confined = policy.files().mode != FileMode::Host;
    for (agent, files) in sign_in_files(context)? {
        let sign_ins = existing(findings, files);
        if is_confined && policy.agents().all(|name| name != agent) {
            let others = places(
                findings,
                TABLE.agents.get(&agent).map_or(&[], Vec::as_slice),
            );
            sign_ins
                .iter()
                .chain(&others)
                .for_each(|place| findings.hide(place));
        } else {
            sign_ins.iter().for_each(|place| findings.leave(place));
        }
    }
    for place in places(findings, &TABLE.always_hidden) {
        if is_confined {
            findings.hide(&place);
        } else {
            findings.leave(&place);
        }
    }
    Ok(visible)
}

/// Decides on the entries of one file. Returns the text that the job sees.
fn sift(findings: &mut Findings, place: &Place, format: Format, reach: &Reach) -> Option<String> {
    let bytes = findings.content(&place.real)?;
    let Some(sifted) = format.sift(&place.real, &bytes, reach, findings.context) else {
        // Nothing says which of its lines are credentials.
        if !reach.opens_everything() {
            findings.hide(place);
        }
        return None;
    };
    let is_revealed = findings.is_revealed(place);
    if sifted.has_credential || is_revealed && sifted.text.is_some() {
        findings.leave(place);
    }
    let Some(text) = sifted.text else {
        return String::from_utf8(bytes).ok();
    };
    if !is_revealed {
        findings.note_hidden(place);
        findings.conceal(&place.real, Some(text.clone()));
    }
    Some(text)
}

fn places(findings: &Findings, locations: &[Location]) -> Vec<Place> {
    let paths = locations.iter().flat_map(|it| it.paths(findings.context));
    existing(findings, paths)
}

fn existing(findings: &Findings, paths: impl IntoIterator<Item = PathBuf>) -> Vec<Place> {
    let matches = paths.into_iter().flat_map(|path| matches(&path));
    let mut places = Vec::from_iter(matches.filter_map(|path| findings.place(&path)));
    places.dedup_by(|one, other| one.real == other.real);
    places
}

/// The entries of a directory that `path` stands for, if its last component has a `*`.
fn matches(path: &Path) -> Vec<PathBuf> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let (Some((start, end)), Some(directory)) = (name.split_once('*'), path.parent()) else {
        return vec![path.into()];
    };
    let is_match = |entry: &fs::DirEntry| {
        let name = entry.file_name();
        let rest = name.as_encoded_bytes().strip_prefix(start.as_bytes());
        rest.is_some_and(|rest| rest.ends_with(end.as_bytes()))
    };
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut paths = Vec::from_iter(entries.filter(is_match).map(|entry| entry.path()));
    paths.sort();
    paths
}

//! The files in `policies/credentials.toml`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use fence_core::credentials::{Format, Location, Reach, TABLE};
use fence_core::policy::FileMode;

use super::findings::{Findings, Place};
use super::git_files;
use super::wildcard::matches;
use crate::sandbox::agents::sign_in_files;

/// Returns the text that the job sees of the files with entries for several hosts.
pub fn find(findings: &mut Findings, reach: &Reach) -> Result<String> {
    let context = findings.context;
    let paths =
        |locations: &[Location]| Vec::from_iter(locations.iter().flat_map(|it| it.paths(context)));
    let is_service_open = |service| reach.opens_service(service, &|name| context.variable(name));
    for service in TABLE.services.values().filter(|it| !it.files.is_empty()) {
        decide(findings, &paths(&service.files), is_service_open(service));
    }
    let mut visible = String::new();
    let of_table = (TABLE.formats.iter()).map(|(format, locations)| (*format, paths(locations)));
    for (format, files) in of_table.chain([(Format::GitCredentials, git_files::stores(findings))]) {
        for place in existing(findings, &files) {
            visible += &sift(findings, &place, format, reach).unwrap_or_default();
        }
        let is_open = match format {
            Format::AwsConfig => is_service_open(&TABLE.services["aws"]),
            _ => reach.opens_everything(),
        };
        for file in files.iter().filter(|_| !is_open) {
            findings.expect(file, Some(format));
        }
    }

    let policy = &findings.loaded.policy;
    let is_confined = policy.files().mode != FileMode::Host;
    for (agent, files) in sign_in_files(context)? {
        let is_open = !is_confined || policy.agents().any(|name| name == agent);
        decide(findings, &files, is_open);
        for path in paths(&TABLE.agents[&agent]).iter().filter(|_| !is_open) {
            findings.hide_agent(path, &TABLE.shared_by_agents);
        }
    }
    decide(findings, &paths(&TABLE.always_hidden), !is_confined);
    Ok(visible)
}

/// Leaves or hides all of each of `paths`.
fn decide(findings: &mut Findings, paths: &[PathBuf], is_open: bool) {
    for place in existing(findings, paths) {
        if is_open {
            findings.leave(&place);
        } else {
            findings.hide(&place);
        }
    }
    for path in paths.iter().filter(|_| !is_open) {
        findings.expect(path, None);
    }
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
    if !is_revealed {
        let beside = |file: &PathBuf| place.real.with_file_name("").join(file);
        decide(
            findings,
            &Vec::from_iter(sifted.key_files.iter().map(beside)),
            false,
        );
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

fn existing(findings: &Findings, paths: &[PathBuf]) -> Vec<Place> {
    let matches = paths.iter().map(Path::new).flat_map(matches);
    let mut places = Vec::from_iter(matches.filter_map(|path| findings.place(&path)));
    places.dedup_by(|one, other| one.real == other.real);
    places
}

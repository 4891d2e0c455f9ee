//! The files in `policies/credentials.toml`.

use std::path::{Path, PathBuf};

use fence_core::credentials::{Format, Location, Reach, TABLE};

use super::findings::{Findings, Place};
use super::git_files;
use super::wildcard::matches;
use crate::sandbox::agents::sign_in_files;

/// Whether the job gets a credential.
#[derive(Clone, Copy)]
enum Access {
    Open,
    Closed,
}

impl Access {
    fn open_if(is_open: bool) -> Self {
        if is_open { Self::Open } else { Self::Closed }
    }
}

/// Returns the text that the job sees of the files with entries for several hosts.
pub fn find(findings: &mut Findings, reach: &Reach) -> String {
    let context = findings.context;
    let paths =
        |locations: &[Location]| Vec::from_iter(locations.iter().flat_map(|it| it.paths(context)));
    let is_service_open = |service| reach.opens_service(service, &|name| context.variable(name));
    for service in TABLE.services.values().filter(|it| !it.files.is_empty()) {
        decide(
            findings,
            &paths(&service.files),
            Access::open_if(is_service_open(service)),
        );
    }
    let mut visible = String::new();
    let of_table = TABLE
        .formats
        .iter()
        .map(|(format, locations)| (*format, paths(locations)));
    for (format, files) in of_table.chain([(Format::GitCredentials, git_files::stores(findings))]) {
        for place in existing(findings, &files) {
            visible += &sift(findings, &place, format, reach).unwrap_or_default();
        }
        let is_open = match format {
            Format::AwsConfig => is_service_open(&TABLE.services["aws"]),
            _ => reach.opens_everything(),
        };
        if !is_open {
            for file in &files {
                findings.expect(file, Some(format));
            }
        }
    }

    let policy = &findings.loaded.policy;
    let is_confined = policy.files().mode.is_confined();
    for (agent, files) in sign_in_files(context) {
        if policy.agents().any(|name| name == agent) {
            decide(findings, &files, Access::Open);
            let settings = TABLE.agent_settings.get(&agent).map(|it| paths(it));
            sift_agent(findings, &settings.unwrap_or_default(), &files, reach);
        } else if is_confined {
            decide(findings, &files, Access::Closed);
            for path in paths(&TABLE.agents[&agent]) {
                findings.hide_agent(&path, &TABLE.shared_by_agents);
            }
        } else {
            decide(findings, &files, Access::Open);
        }
    }
    decide(
        findings,
        &paths(&TABLE.always_hidden),
        Access::open_if(!is_confined),
    );
    visible
}

/// Leaves or hides all of each of `paths`.
fn decide(findings: &mut Findings, paths: &[PathBuf], access: Access) {
    let places = existing(findings, paths);
    match access {
        Access::Open => {
            for place in places {
                findings.note_visible(&place);
            }
        }
        Access::Closed => {
            for place in places {
                findings.hide(&place);
            }
            for path in paths {
                findings.expect(path, None);
            }
        }
    }
}

/// Takes the keys of other services out of the `settings` of an agent whose preset is in force.
///
/// The job's copies of its `sign_in` files change during the run, so the code that makes them filters
/// them too. Here they are only named for the receipt.
fn sift_agent(findings: &mut Findings, settings: &[PathBuf], sign_in: &[PathBuf], reach: &Reach) {
    let mut settings = Vec::from_iter(settings.iter().flat_map(|path| matches(path)));
    // The job could follow a symlink to the user's own file.
    settings.retain(|path| !sign_in.contains(path) || path.is_symlink());
    for place in existing(findings, sign_in) {
        let bytes = findings.content(&place.real).unwrap_or_default();
        let sifted = Format::AgentSettings.sift(&place.real, &bytes, reach, findings.context);
        let is_given = findings.is_revealed(&place) || findings.is_written(&place);
        if sifted.is_some_and(|it| it.text.is_some()) && !is_given {
            findings.note_hidden(&place);
        }
    }
    for place in existing(findings, &settings) {
        if !findings.is_written(&place) {
            sift(findings, &place, Format::AgentSettings, reach);
        }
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
        findings.note_visible(place);
    }
    if !is_revealed {
        let beside = |file: &PathBuf| place.real.with_file_name("").join(file);
        decide(
            findings,
            &Vec::from_iter(sifted.key_files.iter().map(beside)),
            Access::Closed,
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

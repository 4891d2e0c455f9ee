//! Checks that each link of the installed manual leads to a file that is installed too.

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{Event, Parser, Tag, TagEnd};

use super::tree::documents;
use crate::shell;

#[test]
fn every_link_leads_to_an_installed_file_and_to_one_of_its_headings() {
    let real = |path: PathBuf| shell::workspace().join(path).canonicalize().unwrap();
    let installed = Vec::from_iter(documents().unwrap().into_iter().map(real));
    let mut checked = 0;
    let mut dead = Vec::new();
    for page in installed.iter().filter(|path| is_markdown(path)) {
        for link in relative_links(page) {
            checked += 1;
            if !leads_somewhere(page, &link, &installed) {
                dead.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(checked > 0);
    assert!(dead.is_empty(), "{dead:#?}");
}

fn leads_somewhere(page: &Path, link: &str, installed: &[PathBuf]) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() {
        page.to_owned()
    } else {
        page.with_file_name(file)
    };
    let Ok(target) = target.canonicalize() else {
        return false;
    };
    installed.iter().any(|path| path.starts_with(&target))
        && (anchor.is_empty() || anchors(&target).iter().any(|it| it == anchor))
}

fn is_markdown(path: &Path) -> bool {
    path.extension().is_some_and(|it| it == "md")
}

fn relative_links(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    let mut links = Vec::new();
    for event in Parser::new(&text) {
        if let Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) = event
            && !dest_url.contains("://")
        {
            links.push(dest_url.to_string());
        }
    }
    links
}

/// The anchor of each heading, as GitHub makes it.
fn anchors(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    let mut anchors = Vec::new();
    let mut words = String::new();
    for event in Parser::new(&text) {
        match event {
            Event::Start(Tag::Heading { .. }) => words.clear(),
            Event::Text(part) | Event::Code(part) => words += &part,
            Event::End(TagEnd::Heading(_)) => {
                let mut anchor = words.to_lowercase().replace(' ', "-");
                anchor.retain(|it| it.is_alphanumeric() || it == '-' || it == '_');
                anchors.push(anchor);
            }
            _ => {}
        }
    }
    anchors
}

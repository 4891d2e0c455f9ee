//! Maven's `settings.xml`, in which a `<server>` holds the login of the repository with its id.

use roxmltree::{Document, Node};

use crate::credentials::sieve::{Owner, Sieve};

/// A server that only a project's `pom.xml` gives a URL is removed, since a job can edit that file.
pub fn settings(text: &str, sieve: &mut Sieve) -> Option<String> {
    let document = Document::parse(text).ok()?;
    let url_of = |id: &str| {
        let mut repositories = document
            .descendants()
            .filter(|node| field(*node, "id") == Some(id));
        repositories.find_map(|node| field(node, "url"))
    };
    let mut left = String::new();
    let mut done = 0;
    for node in document.descendants() {
        let in_proxy = node.parent().filter(|parent| parent.has_tag_name("proxy"));
        let owner = match node.tag_name().name() {
            "server" => field(node, "id").and_then(url_of),
            "password" if in_proxy.is_some() => in_proxy.and_then(|proxy| field(proxy, "host")),
            "gpg.passphrase" => None,
            _ if node.is_comment() && node.text().is_some_and(|it| it.contains("<password>")) => {
                None
            }
            _ => continue,
        };
        let range = node.range();
        if range.start >= done && !sieve.keeps(owner.map_or(Owner::Unknown, Owner::At)) {
            left.push_str(&text[done..range.start]);
            done = range.end;
        }
    }
    Some(left + &text[done..])
}

fn field<'a>(node: Node<'a, '_>, name: &str) -> Option<&'a str> {
    let child = node.children().find(|child| child.has_tag_name(name))?;
    child.text().map(str::trim)
}

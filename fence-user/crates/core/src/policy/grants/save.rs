//! Adds rules to the text of a policy file, and changes nothing else in it.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use serde_saphyr::granit_parser::{Event, Parser};

use crate::policy::context::Context;
use crate::policy::parse::parse_alone;
use crate::policy::rule::Rule;
use crate::policy::selector::{OriginTerm, Selector};
use crate::policy::statement::Term;
use crate::policy::target::Target;
use crate::policy::text::without_json_comments;

pub fn user_policy_path(context: &Context) -> Option<PathBuf> {
    Some(context.config_dirs().next()?.join("policy.yaml"))
}

/// Rules to allow, by the entry of `origins` that is to have them. `None` is the shared list.
pub type Additions = BTreeMap<Option<Selector>, Vec<Addition>>;

pub struct Addition {
    pub rule: Rule,
    /// Whether an enforced run was refused it. A comment in the file then says so.
    pub was_denied: bool,
}

impl From<Rule> for Addition {
    fn from(rule: Rule) -> Self {
        Self {
            rule,
            was_denied: false,
        }
    }
}

/// `file` with each of `additions` that it lacks. The result is parsed, and must say exactly what `file`
/// said, plus the rules.
pub fn with_rules_added(file: &[u8], additions: &Additions, context: &Context) -> Result<Vec<u8>> {
    let terms = |bytes: &[u8]| -> Result<HashSet<Term>> {
        let policy = parse_alone(bytes, context)?;
        let statements = policy.statements().iter();
        Ok(statements.map(|it| it.term.clone()).collect())
    };
    let mut expected = terms(file)?;
    let mut file = file.to_vec();
    let mut extend = |origin: Option<&Selector>, added: &[Addition]| {
        let term = |it: &Addition| match origin {
            Some(selector) => Term::ForOrigin(selector.clone(), OriginTerm::Allow(it.rule.clone())),
            None => Term::Allow(it.rule.clone()),
        };
        let Some(first) = added.iter().find(|it| !expected.contains(&term(it))) else {
            return Ok(());
        };
        expected.extend(added.iter().map(term));
        let key = origin.map_or(key_of(&first.rule), |_| "origins");
        let item = |is_json| match origin {
            Some(selector) => origin_entry(selector, added, is_json),
            None => entry(&first.rule, is_json),
        };
        let cannot = || {
            let first = term(first);
            format!("cannot extend `{key}` as it is written; add this by hand: {first}")
        };
        let encoding = Encoding::of(&file);
        let edit = edit(&encoding.as_ascii(&file), key, &item).with_context(cannot)?;
        for (range, text) in edit.iter().rev() {
            encoding.replace(&mut file, range.clone(), text);
        }
        if let Some(comment) = denied_comment(added)
            && let Some((first_change, _)) = edit.first()
            && let Some(at) =
                place_for_comment(&encoding.as_ascii(&file), first_change.start, &item(false))
        {
            encoding.replace(&mut file, at..at, &comment);
        }
        ensure!(terms(&file).is_ok_and(|it| it == expected), cannot());
        Ok(())
    };
    for (origin, added) in additions {
        if origin.is_some() {
            // Every entry that matches an origin applies, so its rules can go in a new one.
            extend(origin.as_ref(), added)?;
        } else {
            for one in added.chunks(1) {
                extend(None, one)?;
            }
        }
    }
    Ok(file)
}

/// It names the rules, since their line may have others too.
fn denied_comment(added: &[Addition]) -> Option<String> {
    let denied = added.iter().filter(|it| it.was_denied);
    let rules = Vec::from_iter(denied.map(|it| it.rule.to_string()));
    (!rules.is_empty()).then(|| format!(" # DENIED in an enforced run: {}", rules.join(", ")))
}

/// The end of the first line after `from` that has `item`. JSON has no place for a comment.
fn place_for_comment(text: &str, from: usize, item: &str) -> Option<usize> {
    if outline(text)?.shape == Shape::FlowMap {
        return None;
    }
    Some(line_end(text, from + text[from..].find(item)?))
}

fn line_end(text: &str, at: usize) -> usize {
    text[at..]
        .find(['\r', '\n'])
        .map_or(text.len(), |end| at + end)
}

fn key_of(rule: &Rule) -> &'static str {
    match rule.target {
        Target::Network(_) => "allow_addresses",
        _ => "allow",
    }
}

/// How a file stores ASCII, which is all that an edit reads or writes.
struct Encoding {
    /// The length of the byte order mark.
    mark: usize,
    /// The bytes in a code unit.
    width: usize,
    /// Which of those bytes holds an ASCII character.
    low: usize,
}

impl Encoding {
    fn of(file: &[u8]) -> Self {
        let (mark, width, low) = match file {
            [0xef, 0xbb, 0xbf, ..] => (3, 1, 0),
            [0xff, 0xfe, ..] => (2, 2, 0),
            [0xfe, 0xff, ..] => (2, 2, 1),
            [1..=255, 0, ..] => (0, 2, 0),
            [0, 1..=255, ..] => (0, 2, 1),
            _ => (0, 1, 0),
        };
        Self { mark, width, low }
    }

    /// One character for each code unit, with `x` for those outside ASCII. A position in it is then
    /// a position in the file, even if a comment is not valid Unicode.
    fn as_ascii(&self, file: &[u8]) -> String {
        let character = |unit: &[u8]| {
            let is_high_zero = self.width == 1 || unit[1 - self.low] == 0;
            match unit[self.low] {
                byte if byte.is_ascii() && is_high_zero => char::from(byte),
                _ => 'x',
            }
        };
        let units = file[self.mark..].chunks_exact(self.width);
        without_json_comments(&String::from_iter(units.map(character))).into_owned()
    }

    fn replace(&self, file: &mut Vec<u8>, units: Range<usize>, text: &str) {
        let unit = |byte| (0..self.width).map(move |at| if at == self.low { byte } else { 0 });
        let offset = |unit| self.mark + unit * self.width;
        file.splice(
            offset(units.start)..offset(units.end),
            text.bytes().flat_map(unit),
        );
    }
}

/// A YAML value and its place in the text.
struct Node {
    shape: Shape,
    /// It excludes any comments that follow.
    range: Range<usize>,
    children: Vec<Node>,
}

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Scalar,
    BlockList,
    FlowList,
    BlockMap,
    FlowMap,
}

/// The replacements, in order, that add an entry to the list under `key`. `entry` is told whether the file is JSON.
fn edit(
    text: &str,
    key: &str,
    entry: &dyn Fn(bool) -> String,
) -> Option<Vec<(Range<usize>, String)>> {
    let insert = |at: usize, new: String| Some(vec![(at..at, new)]);
    let newline = match text.find(['\r', '\n']).map(|at| &text[at..]) {
        Some(rest) if rest.starts_with("\r\n") => "\r\n",
        Some(rest) => &rest[..1],
        None => "\n",
    };
    let indent_at = |at: usize| {
        let start = text[..at].rfind(['\r', '\n']).map_or(0, |end| end + 1);
        " ".repeat(text[start..].bytes().take_while(|&it| it == b' ').count())
    };

    let root = outline(text);
    let pairs = root
        .as_ref()
        .map_or(&[][..], |it| it.children.as_chunks().0);
    let flow_root = root.as_ref().filter(|root| root.shape == Shape::FlowMap);
    let is_json = flow_root.is_some();
    let entry = entry(is_json);
    let letters = |name: &str| name.replace(['"', '\'', '_', '-'], "").to_lowercase();
    let is_wanted = |[name, _]: &&[Node; 2]| letters(&text[name.range.clone()]) == letters(key);
    let Some([name, list]) = pairs.iter().find(is_wanted) else {
        if let Some(root) = flow_root {
            let comma = if pairs.is_empty() { "" } else { ", " };
            let at = root.range.start + 1;
            return insert(at, format!("\"{key}\": [{entry}]{comma}"));
        }
        let indent = pairs
            .first()
            .map_or(String::new(), |[it, _]| indent_at(it.range.start));
        let lacks_newline = !text.is_empty() && !text.ends_with(['\r', '\n']);
        let close = if lacks_newline { newline } else { "" };
        let lines = format!("{close}{indent}{key}:{newline}{indent}  - {entry}{newline}");
        return insert(text.len(), lines);
    };

    let Range { start, end } = list.range;
    match (list.shape, &text[start..end], list.children.last()) {
        (Shape::FlowList, _, Some(last)) => insert(last.range.end, format!(", {entry}")),
        (Shape::FlowList, _, None) => insert(start + 1, entry),
        (Shape::BlockList, ..) => {
            let dash = text[..list.children.first()?.range.start].rfind('-')?;
            let indent = indent_at(dash);
            insert(line_end(text, end), format!("{newline}{indent}- {entry}"))
        }
        (Shape::Scalar, "" | ":", _) => {
            let indent = indent_at(name.range.start);
            let at = line_end(text, name.range.end);
            insert(at, format!("{newline}{indent}  - {entry}"))
        }
        (Shape::Scalar, "~" | "null" | "Null" | "NULL" | "''" | "\"\"", _) => {
            Some(vec![(start..end, format!("[{entry}]"))])
        }
        // A single rule, written without a list.
        (Shape::Scalar | Shape::FlowMap, ..) => Some(vec![
            (start..start, "[".into()),
            (end..end, format!(", {entry}]")),
        ]),
        (Shape::BlockMap, ..) => None,
    }
}

/// The rule as an item of a block list or a flow list.
fn entry(rule: &Rule, is_json: bool) -> String {
    let text = rule.to_string();
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphanumeric()) && text != "null";
    if text.starts_with('{') || is_plain && !is_json {
        text
    } else {
        format!("\"{text}\"")
    }
}

/// An entry of `origins`, on one line.
fn origin_entry(selector: &Selector, added: &[Addition], is_json: bool) -> String {
    let mut lists = BTreeMap::<_, Vec<_>>::new();
    for Addition { rule, .. } in added {
        lists
            .entry(key_of(rule))
            .or_default()
            .push(entry(rule, is_json));
    }
    let quote = if is_json { "\"" } else { "" };
    let pattern = serde_json::Value::from(selector.pattern());
    let mut text = format!("{{ {quote}{}{quote}: {pattern}", selector.key());
    for (key, entries) in lists {
        text += &format!(", {quote}{key}{quote}: [{}]", entries.join(", "));
    }
    text + " }"
}

/// The document's root, if it has one.
fn outline(text: &str) -> Option<Node> {
    let mut open: Vec<Node> = Vec::new();
    for event in Parser::new_from_str(text) {
        let (event, span) = event.ok()?;
        let range = span.start.index()..span.end.index();
        let starts_with = |bracket| {
            text.get(range.clone())
                .is_some_and(|it| it.starts_with(bracket))
        };
        let node = |shape| Node {
            shape,
            range: range.clone(),
            children: Vec::new(),
        };
        let finished = match event {
            Event::SequenceStart { .. } | Event::MappingStart { .. } => {
                open.push(node(match event {
                    Event::SequenceStart { .. } if starts_with('[') => Shape::FlowList,
                    Event::SequenceStart { .. } => Shape::BlockList,
                    _ if starts_with('{') => Shape::FlowMap,
                    _ => Shape::BlockMap,
                }));
                continue;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let mut done = open.pop()?;
                done.range.end = match done.shape {
                    Shape::FlowList | Shape::FlowMap => range.start + 1,
                    _ => done.children.last()?.range.end,
                };
                done
            }
            Event::Scalar { .. } | Event::Alias { .. } => node(Shape::Scalar),
            _ => continue,
        };
        text.get(finished.range.clone())?;
        match open.last_mut() {
            Some(parent) => parent.children.push(finished),
            None => return Some(finished),
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::parse_rule;

    fn add(file: &[u8], rules: &[&str]) -> Result<Vec<u8>> {
        let rules = Vec::from_iter(rules.iter().map(|text| parse_rule(text).unwrap().into()));
        with_rules_added(
            file,
            &[(None, rules)].into(),
            &Context::without_files([].into()),
        )
    }

    #[test]
    fn a_rule_is_added_in_the_style_of_the_file() {
        for (before, after) in [
            ("", "allow:\n  - n.test\n"),
            ("# mine", "# mine\nallow:\n  - n.test\n"),
            (
                "deny: [d.test]\r\n",
                "deny: [d.test]\r\nallow:\r\n  - n.test\r\n",
            ),
            (
                "allow: # none\nnested: true",
                "allow: # none\n  - n.test\nnested: true",
            ),
            ("allow:", "allow:\n  - n.test"),
            ("allow: ~ # none", "allow: [n.test] # none"),
            ("Allow: [] # none", "Allow: [n.test] # none"),
            ("allow: a.test # one\n", "allow: [a.test, n.test] # one\n"),
            (
                "allow: [\n  'a.test', # é\n]",
                "allow: [\n  'a.test', n.test, # é\n]",
            ),
            ("allow: [n.test]", "allow: [n.test]"),
            (
                "allow: [{host: a.test} ]",
                "allow: [{host: a.test}, n.test ]",
            ),
            (
                "allow:\n- a.test # a\n\n# d\ndeny: [d.test]",
                "allow:\n- a.test # a\n- n.test\n\n# d\ndeny: [d.test]",
            ),
            (
                "allow:\r    - host: a.test\r      ports: [1] # a\r",
                "allow:\r    - host: a.test\r      ports: [1] # a\r    - n.test\r",
            ),
            (
                "{\"allow\": [\"a.test\"]} // é",
                "{\"allow\": [\"a.test\", \"n.test\"]} // é",
            ),
            (
                "{\"nested\": true}",
                "{\"allow\": [\"n.test\"], \"nested\": true}",
            ),
        ] {
            let edited = add(before.as_bytes(), &["n.test"]).expect(before);
            assert_eq!(String::from_utf8(edited).unwrap(), after);
        }
    }

    #[test]
    fn a_rule_that_a_run_was_denied_is_marked_on_its_line() {
        let mark = " # DENIED in an enforced run: n.test";
        let unit = Some(Selector::unit("app").unwrap());
        for (origin, before, after) in [
            (None, "", format!("allow:\n  - n.test{mark}\n")),
            (
                None,
                "allow: [on.test]\r\n",
                format!("allow: [on.test, n.test]{mark}\r\n"),
            ),
            (
                None,
                "allow:\n- on.test # a",
                format!("allow:\n- on.test # a\n- n.test{mark}"),
            ),
            (None, "{}", r#"{"allow": ["n.test"]}"#.into()),
            (
                unit,
                "",
                format!("origins:\n  - {{ unit: \"app.service\", allow: [n.test] }}{mark}\n"),
            ),
        ] {
            let denied = Addition {
                rule: parse_rule("n.test").unwrap(),
                was_denied: true,
            };
            let additions = [(origin, vec![denied])].into();
            let context = Context::without_files([].into());
            let edited = with_rules_added(before.as_bytes(), &additions, &context).expect(before);
            assert_eq!(String::from_utf8(edited).unwrap(), after);
        }
    }

    #[test]
    fn addresses_get_their_own_list_and_yaml_syntax_is_quoted() {
        let edited = add(b"allow: []\n", &["*.n.test", "[2001:db8::1]:22"]).unwrap();
        let expected = "allow: [\"*.n.test\"]\nallow_addresses:\n  - \"[2001:db8::1]:22\"\n";
        assert_eq!(edited, expected.as_bytes());
    }

    #[test]
    fn the_encoding_is_kept() {
        let encodings: [fn(&str) -> Vec<u8>; 4] = [
            |text| format!("\u{feff}{text}").into(),
            |text| text.chars().map(|latin1| latin1 as u8).collect(),
            |text| text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            |text| {
                format!("\u{feff}{text}")
                    .encode_utf16()
                    .flat_map(u16::to_le_bytes)
                    .collect()
            },
        ];
        for encode in encodings {
            let edited = add(&encode("# café\nallow: [a.test]\n"), &["n.test"]).unwrap();
            assert_eq!(edited, encode("# café\nallow: [a.test, n.test]\n"));
        }
    }

    #[test]
    fn an_edit_that_would_change_another_rule_is_refused() {
        let error = add(b"allow: &both [a.test]\ndeny: *both", &["n.test"]).unwrap_err();
        assert!(error.to_string().contains("add this by hand: allow n.test"));
    }
}

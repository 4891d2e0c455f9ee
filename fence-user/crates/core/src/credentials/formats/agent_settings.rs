//! A coding agent's settings, in JSON, TOML or a `.env` file. They can hold the keys of MCP servers and
//! of other model providers, at any depth.
//!
//! A key is replaced with [`HIDDEN`] where it stands, so that the file keeps its shape and its comments.

use serde_json::{Map, Value};

use super::lines::unquoted;
use crate::credentials::headers::is_credential_header;
use crate::credentials::logins::logins;
use crate::credentials::sieve::{Owner, Sieve};
use crate::credentials::table::TABLE;

/// What the job reads in place of a key in an agent's settings.
pub const HIDDEN: &str = "hidden-by-fence";

/// Keys that give the URL which the credentials beside them are for.
const URL_KEYS: [&str; 6] = [
    "baseURL",
    "baseUrl",
    "base_url",
    "httpUrl",
    "serverUrl",
    "url",
];
/// Keys whose value is a credential, if it is known whom for.
const SECRET_KEYS: [&str; 10] = [
    "access",
    "accessToken",
    "apiKey",
    "bearer_token",
    "clientSecret",
    "client_secret",
    "experimental_bearer_token",
    "key",
    "refresh",
    "refreshToken",
];
const HEADER_KEYS: [&str; 2] = ["headers", "http_headers"];
/// A shorter value is a placeholder, and may be part of any other text.
const MIN_KEY_LENGTH: usize = 8;

/// The text of each credential in a file, by whether the job gets it.
#[derive(Default)]
struct Found {
    kept: Vec<String>,
    /// Each with what replaces it.
    hidden: Vec<(String, String)>,
}

pub fn agent_settings(text: &str, sieve: &mut Sieve) -> String {
    let document = parse(text);
    let found = Found::of(&document, sieve);
    if found.hidden.is_empty() {
        return text.into();
    }
    let left = found.hide_in(text);
    if Found::of(&parse(&left), sieve).hidden.is_empty() {
        return left;
    }
    // The file spells a key with escapes of its own, so it has to be written anew.
    if parse_json(text).is_some() {
        found.hide_in(&format!("{document:#}"))
    } else {
        String::new()
    }
}

/// Text that is neither JSON nor TOML is read as lines of `NAME=VALUE`.
fn parse(text: &str) -> Value {
    if let Some(document) = parse_json(text).or_else(|| toml::from_str(text).ok()) {
        return document;
    }
    let mut variables = Map::new();
    for (name, value) in text.lines().filter_map(|line| line.split_once('=')) {
        let name = name.split_whitespace().last().unwrap_or_default();
        variables.insert(unquoted(name).into(), unquoted(value).into());
    }
    variables.into()
}

fn parse_json(text: &str) -> Option<Value> {
    serde_json::from_str(text).ok().or_else(|| {
        let mut plain = text.to_owned();
        json_strip_comments::strip(&mut plain).ok()?;
        serde_json::from_str(&plain).ok()
    })
}

impl Found {
    fn of(document: &Value, sieve: &mut Sieve) -> Self {
        let mut found = Self::default();
        found.search(document, None, sieve);
        // One key may serve two hosts, of which the job reaches one.
        found.hidden.retain(|(key, _)| !found.kept.contains(key));
        found
    }

    /// `owner` is whom the object around `value` is for, if that is known.
    fn search(&mut self, value: &Value, owner: Option<Owner>, sieve: &mut Sieve) {
        match value {
            Value::Object(object) => self.search_object(object, owner, sieve),
            Value::Array(items) => {
                for item in items {
                    self.search(item, None, sieve);
                }
            }
            Value::String(text) => self.search_text(text, sieve),
            _ => {}
        }
    }

    fn search_object(
        &mut self,
        object: &Map<String, Value>,
        outer: Option<Owner>,
        sieve: &mut Sieve,
    ) {
        let url = URL_KEYS.iter().find_map(|key| object.get(*key)?.as_str());
        let owner = url.filter(|url| !is_reference(url)).map(Owner::At);
        let owner = if url.is_some() { owner } else { outer };
        for (key, value) in object {
            if let Some(text) = value.as_str() {
                if let Some(is_open) = sieve.opens_variable(key, object) {
                    self.add(text, is_open, sieve);
                } else if let Some(owner) = owner.filter(|_| SECRET_KEYS.contains(&key.as_str())) {
                    self.add(text, sieve.is_open(owner), sieve);
                }
            } else if let Some(owner) = owner.filter(|_| HEADER_KEYS.contains(&key.as_str())) {
                for (name, header) in value.as_object().into_iter().flatten() {
                    if let Some(text) = header.as_str().filter(|_| is_credential_header(name)) {
                        self.add(text, sieve.is_open(owner), sieve);
                    }
                }
            }
            let provider = TABLE.service_of_provider(key).map(Owner::Service);
            self.search(value, provider.or(owner), sieve);
        }
    }

    /// Looks in a URL, or in a command's argument such as `GITHUB_TOKEN=…`.
    fn search_text(&mut self, text: &str, sieve: &mut Sieve) {
        if let Some((name, value)) = text.split_once('=')
            && let Some(is_open) = sieve.opens_variable(name, &Map::new())
        {
            self.add(value, is_open, sieve);
        }
        for login in logins(text) {
            let written = &text[login.range];
            if is_reference(written) || sieve.keeps(Owner::At(login.host)) {
                continue;
            }
            let replacement = format!("://{HIDDEN}@{}", login.host);
            self.hidden
                .push((format!("://{written}@{}", login.host), replacement));
        }
    }

    fn add(&mut self, key: &str, is_open: bool, sieve: &mut Sieve) {
        if key.len() < MIN_KEY_LENGTH || is_reference(key) {
            return;
        }
        if sieve.note(is_open) {
            self.kept.push(key.into());
        } else {
            self.hidden.push((key.into(), HIDDEN.into()));
        }
    }

    fn hide_in(&self, text: &str) -> String {
        let mut left = text.to_owned();
        for (key, replacement) in &self.hidden {
            let quoted = Value::from(key.as_str()).to_string();
            left = left.replace(&quoted[1..quoted.len() - 1], replacement);
            left = left.replace(key, replacement);
        }
        left
    }
}

/// Whether `value` holds no key itself, as with `${NAME}` or opencode's `{env:NAME}`.
fn is_reference(value: &str) -> bool {
    let last_word = value.rsplit(' ').next().unwrap_or_default();
    last_word.starts_with('$')
        || ["${", "{env:", "{file:", HIDDEN]
            .iter()
            .any(|it| value.contains(it))
}

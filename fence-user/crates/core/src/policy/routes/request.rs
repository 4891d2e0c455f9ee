//! A request's path, and the patterns of `requests`.

use std::fmt;

use percent_encoding::percent_decode_str;
use wildmatch::WildMatch;

use super::url::RouteUrl;
use crate::policy::error::{PolicyError, policy_error, quoted};

/// How many layers of percent-encoding a path may have.
const MAX_DECODINGS: usize = 3;

/// A path that no server could read as leading up out of a directory.
pub struct RequestPath<'a>(&'a str);

impl<'a> RequestPath<'a> {
    /// Servers differ in how often they decode a path, in whether `\` is a slash, and in what they
    /// trim from a segment. So this refuses a path that has a dot segment under any such reading.
    pub fn new(path: &'a str) -> Option<Self> {
        let is_dots = |segment: &str| {
            let segment = segment.split([';', '?', '#']).next().unwrap_or_default();
            segment.contains('.') && segment.chars().all(|c| c == '.' || c.is_whitespace())
        };
        let mut reading = path.to_owned();
        for _ in 0..=MAX_DECODINGS {
            if reading.contains(char::is_control) || reading.split(['/', '\\']).any(is_dots) {
                return None;
            }
            let decoded = percent_decode_str(&reading).decode_utf8().ok()?;
            if decoded == reading {
                return path.starts_with('/').then_some(Self(path));
            }
            reading = decoded.into_owned();
        }
        None
    }

    pub fn as_str(&self) -> &'a str {
        self.0
    }
}

/// An entry of `requests`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RequestPattern {
    /// `None` matches every method.
    method: Option<String>,
    /// The whole path on the server, in which `*` matches any characters.
    path: String,
}

impl RequestPattern {
    /// A path that does not start with that of `url` is taken to follow it.
    pub(super) fn parse(text: &str, url: &RouteUrl) -> Result<Self, PolicyError> {
        let (method, path) = match Vec::from_iter(text.split_whitespace())[..] {
            [path] | ["*", path] => (None, path),
            [method, path] => (Some(method.to_ascii_uppercase()), path),
            _ => (None, ""),
        };
        let is_method = |method: &String| method.bytes().all(|byte| byte.is_ascii_uppercase());
        let is_path = RequestPath::new(path).is_some() && path.is_ascii();
        if !method.iter().all(is_method) || !is_path || path.contains(['?', '#']) {
            return Err(policy_error!(
                "{} is not a request; write one method and a path with no query, as in \"POST /v1/*\"",
                quoted(text)
            ));
        }
        let base = url.below(path).map_or(url.base(), |_| "");
        Ok(Self {
            method,
            path: format!("{base}{path}"),
        })
    }

    pub(super) fn matches(&self, method: &str, path: &RequestPath) -> bool {
        self.method.as_ref().is_none_or(|own| own == method)
            && WildMatch::new(&self.path).matches(path.0)
    }
}

impl fmt::Display for RequestPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method.as_deref().unwrap_or("*"), self.path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_of_a_dot_segment_is_a_path() {
        let climbing = "/v1/../a /v1/.. /v1/./a /v1/%2e%2E/a /v1/..%2fa /v1%2f..%2fa /v1/..;x/a \
            /v1/..\\a /v1/..%5ca /v1/%252e%252e/a /v1/%25252525 /v1/..%20/a /v1/%c0%ae%c0%ae/a /v1/a%00 v1 *";
        for path in climbing.split(' ') {
            assert!(RequestPath::new(path).is_none(), "{path}");
        }
        for path in "/ /v1/a..b /v1/.well-known /v1/team%2Fapp /v1/100%25 /v1/m:run".split(' ') {
            assert!(RequestPath::new(path).is_some(), "{path}");
        }
    }

    #[test]
    fn a_pattern_may_repeat_the_urls_path_or_leave_it_out() {
        let url = RouteUrl::parse("url", "https://api.example.com/v1/").unwrap();
        for text in ["POST /v1/chat/*", "post  /chat/*"] {
            let pattern = RequestPattern::parse(text, &url).unwrap();
            let matches = |method, path| pattern.matches(method, &RequestPath::new(path).unwrap());
            assert!(matches("POST", "/v1/chat/a/b"));
            assert!(!matches("GET", "/v1/chat/a") && !matches("POST", "/v1/chats"));
        }
    }
}

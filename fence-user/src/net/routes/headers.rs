//! Which headers cross a route.

use hyper::HeaderMap;
use hyper::header::{self, HeaderName};

use crate::net::http::headers::{is_hop_by_hop, retain};

/// Some servers take a request's host or path from these.
const REDIRECTING: [&str; 7] = [
    "forwarded",
    "x-forwarded-",
    "x-host",
    "x-http-host-override",
    "x-original-",
    "x-rewrite-url",
    "x-envoy-",
];

/// Some servers take a request's method from these.
pub const METHOD_OVERRIDES: [&str; 3] = [
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
];

/// Removes what must not reach a server. A cookie could be another account's session.
pub fn clean_request(headers: &mut HeaderMap) {
    retain(headers, |name| {
        let name = canonical(name);
        !is_hop_by_hop(&name)
            && !REDIRECTING.iter().any(|start| name.starts_with(start))
            && name != "cookie"
    });
}

/// Removes what must not reach the job. A session cookie could be as good as the key.
pub fn clean_response(headers: &mut HeaderMap) {
    retain(headers, |name| {
        !is_hop_by_hop(name.as_str()) && name != header::SET_COOKIE && name != header::ALT_SVC
    });
}

/// The name as a server behind CGI sees it, to which `_` and `-` are the same.
pub fn canonical(name: &HeaderName) -> String {
    name.as_str().replace('_', "-")
}

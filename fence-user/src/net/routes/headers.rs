//! Which headers cross the gateway.

use hyper::HeaderMap;
use hyper::header::{self, HeaderName};

/// They describe one connection, and hyper writes them anew for the next.
const HOP_BY_HOP: [&str; 10] = [
    "connection",
    "expect",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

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
        !HOP_BY_HOP.contains(&&*name)
            && !REDIRECTING.iter().any(|start| name.starts_with(start))
            && name != "cookie"
    });
}

/// Removes what must not reach the job. A session cookie could be as good as the key.
pub fn clean_response(headers: &mut HeaderMap) {
    retain(headers, |name| {
        !HOP_BY_HOP.contains(&name.as_str())
            && name != header::SET_COOKIE
            && name != header::ALT_SVC
    });
}

/// The name as a server behind CGI sees it, to which `_` and `-` are the same.
pub fn canonical(name: &HeaderName) -> String {
    name.as_str().replace('_', "-")
}

pub fn retain(headers: &mut HeaderMap, keep: impl Fn(&HeaderName) -> bool) {
    for name in Vec::from_iter(headers.keys().filter(|name| !keep(name)).cloned()) {
        headers.remove(name);
    }
}

/// The value in lower case, or an empty string.
pub fn token(headers: &HeaderMap, name: HeaderName) -> String {
    let values = headers.get_all(name).into_iter();
    let values = values.map(|value| String::from_utf8_lossy(value.as_bytes()).to_lowercase());
    Vec::from_iter(values).join(", ")
}

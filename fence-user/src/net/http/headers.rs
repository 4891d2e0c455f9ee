//! Reads and filters headers.

use hyper::HeaderMap;
use hyper::header::HeaderName;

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

/// Whether the header with this lower-case name describes one connection, and so is not passed on.
pub fn is_hop_by_hop(name: &str) -> bool {
    HOP_BY_HOP.contains(&name)
}

/// Unlike `HeaderMap::remove`, this leaves the other headers in their order.
pub fn retain(headers: &mut HeaderMap, keep: impl Fn(&HeaderName) -> bool) {
    let kept = headers.iter().filter(|(name, _)| keep(name));
    *headers = kept
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect();
}

/// The values of header `name` as one list in lower case, or an empty string.
pub fn lower_case_value(headers: &HeaderMap, name: HeaderName) -> String {
    let values = headers.get_all(name).into_iter();
    let values = values.map(|value| String::from_utf8_lossy(value.as_bytes()).to_lowercase());
    Vec::from_iter(values).join(", ")
}

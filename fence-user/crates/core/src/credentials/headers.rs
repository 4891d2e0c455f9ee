//! HTTP headers that a tool's settings have it send.

/// Parts of the names of headers that carry a credential, in lower case.
const SECRET_WORDS: [&str; 7] = [
    "auth", "cookie", "jwt", "key", "password", "secret", "token",
];

/// `header` is a name, or a whole `Name: value`.
pub(super) fn is_credential_header(header: &str) -> bool {
    let name = header.split(':').next().unwrap_or_default().to_lowercase();
    SECRET_WORDS.iter().any(|word| name.contains(word))
}

//! Host names, in the canonical form in which rules and lookups are compared.

use std::borrow::Borrow;
use std::fmt;
use std::str::FromStr;

use idna::AsciiDenyList;

use super::error::quoted;

const MAX_LABEL: usize = 63;
const MAX_NAME: usize = 253;

/// A host name in lower-case ASCII, with no final dot.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostName(Box<str>);

/// The error for text that is not a host name.
#[derive(Debug, thiserror::Error)]
#[error(
    "{0} is not a host name; write labels of 1 to 63 letters, digits, `-` or `_`, \
     joined by dots, 253 characters at most"
)]
pub struct InvalidName(String);

impl HostName {
    pub fn localhost() -> Self {
        Self("localhost".into())
    }

    /// Builds a name from DNS wire labels. Returns `None` if a label has an invalid byte, such as a
    /// dot or a NUL, since other software would read that as a different name.
    pub fn from_labels<'a>(labels: impl IntoIterator<Item = &'a [u8]>) -> Option<Self> {
        let legal = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
        let mut name = String::new();
        for label in labels {
            if !(1..=MAX_LABEL).contains(&label.len()) || !label.iter().all(legal) {
                return None;
            }
            if !name.is_empty() {
                name.push('.');
            }
            name.extend(label.iter().map(|b| char::from(b.to_ascii_lowercase())));
        }
        (1..=MAX_NAME)
            .contains(&name.len())
            .then(|| Self(name.into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether this is `localhost` or a name below it.
    pub fn is_localhost(&self) -> bool {
        self.last_label() == "localhost"
    }

    /// Whether it has one label, and so exists only by way of a search list or the hosts file.
    pub fn is_short(&self) -> bool {
        !self.as_str().contains('.')
    }

    /// Whether `inet_aton` or a URL parser would take this for an IPv4 address, as with `127.1`.
    pub(crate) fn is_numeric(&self) -> bool {
        let label = self.last_label();
        match label.strip_prefix("0x") {
            Some(digits) => digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
            None => label.bytes().all(|byte| byte.is_ascii_digit()),
        }
    }

    fn last_label(&self) -> &str {
        self.0.rsplit('.').next().unwrap_or_default()
    }
}

impl FromStr for HostName {
    type Err = InvalidName;

    /// Reads a name as a person types it: in any case or script, with or without the final dot.
    fn from_str(text: &str) -> Result<Self, InvalidName> {
        let invalid = || InvalidName(quoted(text));
        // Punycode takes quadratic time, so what cannot fit is refused first.
        if text.len() > 4 * MAX_NAME {
            return Err(invalid());
        }
        let ascii = if text.is_ascii() {
            text.into()
        } else {
            idna::domain_to_ascii_cow(text.as_bytes(), AsciiDenyList::URL).map_err(|_| invalid())?
        };
        let relative = ascii.strip_suffix('.').unwrap_or(&ascii);
        Self::from_labels(relative.split('.').map(str::as_bytes)).ok_or_else(invalid)
    }
}

impl Borrow<str> for HostName {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for HostName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_name_are_equal() {
        let name = |text: &str| text.parse::<HostName>().unwrap();
        assert_eq!(name("API.Example.COM."), name("api.example.com"));
        assert_eq!(name("BÜcher。example").as_str(), "xn--bcher-kva.example");
        assert_eq!(name("_sip._TCP.test").as_str(), "_sip._tcp.test");
    }

    #[test]
    fn a_label_with_a_dot_or_a_nul_spells_no_name() {
        for label in [&b"evil.example"[..], b"evil\0", b"", b"a b", &[b'a'; 64]] {
            assert_eq!(HostName::from_labels([label, b"com"]), None);
        }
        assert!(HostName::from_labels([&[b'a'; 63][..], b"com"]).is_some());
        assert_eq!(HostName::from_labels([&[b'a'; 63][..]; 4]), None);
        assert_eq!(HostName::from_labels([]), None);
    }
}

//! The user and the password in a URL.

use std::ops::Range;

/// The login of one URL in a text.
pub struct Login<'a> {
    /// Where it is, without its `@`.
    pub range: Range<usize>,
    /// The URL's host, with its port if it has one.
    pub host: &'a str,
}

/// `text` without the login of each URL in it, unless `keeps` says so of that URL's host and port.
pub fn without_logins(text: &str, mut keeps: impl FnMut(&str) -> bool) -> String {
    let mut left = String::with_capacity(text.len());
    let mut copied = 0;
    for login in logins(text) {
        if !keeps(login.host) {
            left.push_str(&text[copied..login.range.start]);
            copied = login.range.end + 1;
        }
    }
    left + &text[copied..]
}

/// A lone user counts as a login in an HTTP URL, where it is often a token, and not in any other.
pub fn logins(text: &str) -> impl Iterator<Item = Login<'_>> {
    let ends_authority = |letter: char| letter.is_whitespace() || "/\"\0".contains(letter);
    let ends_host = |letter: char| !letter.is_alphanumeric() && !".-_:[]".contains(letter);
    text.match_indices("://")
        .filter_map(move |(at, separator)| {
            let start = at + separator.len();
            let authority = text[start..].split(ends_authority).next()?;
            let (login, tail) = authority.rsplit_once('@')?;
            let is_http = text[..at].ends_with("http") || text[..at].ends_with("https");
            (is_http || login.contains(':')).then_some(Login {
                range: start..start + login.len(),
                host: tail.split(ends_host).next()?,
            })
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_logins_of_other_hosts_go() {
        let text = "https://me:p@ss@other.test/a,https://token@other.test,direct 'http://me:pw@example.com:81' \
                    ssh://git@other.test/a https://other.test/a@b postgres://me:pw@other.test";
        assert_eq!(
            without_logins(text, |host| host == "example.com:81"),
            "https://other.test/a,https://other.test,direct 'http://me:pw@example.com:81' \
             ssh://git@other.test/a https://other.test/a@b postgres://other.test"
        );
    }
}

//! The user and the password in a URL.

/// `text` without the login of each URL in it, unless `keeps` says so of that URL's host and port.
///
/// A lone user counts as a login in an HTTP URL, where it is often a token, and not in any other.
pub fn without_logins(text: &str, mut keeps: impl FnMut(&str) -> bool) -> String {
    let mut result = String::with_capacity(text.len());
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("://") {
        result.push_str(before);
        result.push_str("://");
        rest = after;
        let ends_authority = |letter: char| letter.is_whitespace() || "/\"\0".contains(letter);
        let authority = after.split(ends_authority).next().unwrap_or_default();
        let Some((login, tail)) = authority.rsplit_once('@') else {
            continue;
        };
        let is_http = before.ends_with("http") || before.ends_with("https");
        let ends_host = |letter: char| !letter.is_alphanumeric() && !".-_:[]".contains(letter);
        let host = tail.split(ends_host).next().unwrap_or_default();
        if (is_http || login.contains(':')) && !keeps(host) {
            rest = &after[login.len() + 1..];
        }
    }
    result + rest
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

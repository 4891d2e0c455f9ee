//! Secrets known by the word before them: `--password VALUE`, `-u user:VALUE`, `mysql -pVALUE`.

use std::ops::Range;

use super::names::is_secret;
use super::scan::{Secrets, end_of_argument, is_quote, until, value_at};

/// A word of a command, and the short flag that takes a secret after it. Elsewhere these flags mean
/// a port or a path.
const SHORT_FLAGS: &[(&str, &str)] = &[
    ("7z", "-p"),
    ("curl", "-b"),
    ("ldapmodify", "-w"),
    ("ldapsearch", "-w"),
    ("login", "-p"),
    ("mariadb", "-p"),
    ("mariadb-dump", "-p"),
    ("mongo", "-p"),
    ("mongodump", "-p"),
    ("mongorestore", "-p"),
    ("mongosh", "-p"),
    ("mosquitto_pub", "-P"),
    ("mosquitto_sub", "-P"),
    ("mysql", "-p"),
    ("mysqladmin", "-p"),
    ("mysqldump", "-p"),
    ("openssl", "-k"),
    ("redis-cli", "-a"),
    ("sqlcmd", "-P"),
    ("sshpass", "-p"),
    ("twine", "-p"),
    ("unzip", "-P"),
    ("zip", "-P"),
];

/// Flags that take `user:password`.
const USER_FLAGS: &[&str] = &["--user", "--proxy-user", "--proxy", "-u", "-U", "-x"];

pub(super) fn values(text: &str, secrets: &mut Secrets) {
    let mut short_flag = None;
    let mut previous = "";
    for (start, word) in words(text) {
        let next = || next_value(text, start + word.len());
        let attached = |length| attached_value(text, start, length);
        let flag = word.split_once('=').map_or(word, |(flag, _)| flag);
        let has_value = flag != word;
        let is_short = word.starts_with('-') && !word.starts_with("--");

        if let Some(short) = short_flag.take_if(|short| word.starts_with(*short)) {
            secrets.push(if word == short { next() } else { attached(2) });
        } else if USER_FLAGS.contains(&flag) {
            let value = if has_value {
                attached(flag.len() + 1)
            } else {
                next()
            };
            add_password(text, value, secrets);
        } else if is_short && word.ends_with('u') && word.len() <= 8 {
            add_password(text, next(), secrets);
        } else if word.starts_with("-u") {
            add_password(text, attached(2), secrets);
        } else if !has_value && names_a_secret(word, previous) {
            secrets.push(next());
        }

        let program = word.rsplit('/').next().unwrap_or(word);
        if let Some((_, flag)) = SHORT_FLAGS.iter().find(|(name, _)| *name == program) {
            short_flag = Some(*flag);
        } else if matches!(word, "&&" | "||" | "|") || word.ends_with(';') {
            short_flag = None;
        }
        previous = word;
    }
}

fn names_a_secret(word: &str, previous: &str) -> bool {
    word == "Bearer"
        || ((word.starts_with('-') || matches!(previous, "set" | "config")) && is_secret(word))
}

/// Each run of bytes between separators, white space and quotes, with its position.
fn words(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut at = 0;
    text.split(|c: char| c == '\0' || c.is_ascii_whitespace() || matches!(c, '"' | '\''))
        .map(move |word| {
            let start = at;
            at += word.len() + 1;
            (start, word)
        })
        .filter(|(_, word)| !word.is_empty())
}

/// The argument, or the script's word, after the word that ends at `end`.
fn next_value(text: &str, end: usize) -> Range<usize> {
    let value = match text.as_bytes()[end..] {
        [0, ..] => end + 1..end_of_argument(text, end + 1),
        // A list of arguments in a program's source: `"--token", "value"`.
        [quote, b',', ..] if is_quote(quote) => {
            value_at(text, until(text, end + 2, |byte| byte != b' '), b"")
        }
        _ => {
            let gap = |byte: u8| byte.is_ascii_whitespace() || byte == b'\\';
            value_at(text, until(text, end, |byte| !gap(byte)), b";")
        }
    };
    let word = &text[value.clone()];
    let is_flag = word.starts_with("--") || (word.starts_with('-') && word.len() == 2);
    if is_flag { end..end } else { value }
}

/// The value that follows the first `length` bytes of the word at `start`.
fn attached_value(text: &str, start: usize, length: usize) -> Range<usize> {
    if text[..start].ends_with('\0') {
        start + length..end_of_argument(text, start)
    } else {
        value_at(text, start + length, b";")
    }
}

/// Adds the password of `user:password`. `1000:1000` and `host:8080` have none, and URLs have their own
/// scanner.
fn add_password(text: &str, value: Range<usize>, secrets: &mut Secrets) {
    let Some((user, password)) = text[value.clone()].split_once(':') else {
        return;
    };
    let is_number = |text: &str| text.len() <= 5 && text.bytes().all(|byte| byte.is_ascii_digit());
    if password.is_empty() {
        // An API key as the user name.
        secrets.push(value.start..value.end - 1);
        return;
    }
    let is_place = password.starts_with("//")
        || (is_number(password) && (is_number(user) || user.contains('.') || user == "localhost"));
    if !is_place && !user.contains(' ') {
        secrets.push(value.start + user.len() + 1..value.end);
    }
}

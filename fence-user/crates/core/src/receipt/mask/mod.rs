//! Finds credentials in a command line.
//!
//! The arguments are scanned as one text, because a secret looks the same in an argument of its own
//! and inside the script of `sh -c`. Each scanner adds the ranges that it would hide. They work on
//! bytes and stop only at ASCII, so every range lies between characters.

mod flags;
mod names;
mod scan;
mod shapes;
#[cfg(test)]
mod tests;

pub(super) use scan::SEPARATOR;
use scan::Secrets;

const MASK: &str = "***";

/// `cut` says that the text may end in the middle of a secret.
pub(super) fn mask(text: &str, cut: bool) -> String {
    let mut secrets = Secrets::new();
    shapes::urls(text, cut, &mut secrets);
    shapes::logins(text, &mut secrets);
    shapes::tokens(text, &mut secrets);
    shapes::private_keys(text, &mut secrets);
    names::assignments(text, &mut secrets);
    flags::values(text, &mut secrets);
    secrets.retain(|secret| !secret.is_empty());
    secrets.sort_by_key(|secret| secret.start);

    let mut masked = String::with_capacity(text.len());
    let mut done = 0;
    for secret in secrets {
        if secret.start > done || masked.is_empty() {
            masked.push_str(&text[done..secret.start]);
            masked.push_str(MASK);
        }
        done = done.max(secret.end);
    }
    masked + &text[done..]
}

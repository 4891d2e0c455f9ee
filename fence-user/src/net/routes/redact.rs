//! Replaces credentials in text, and in a stream that may split one across chunks.

use std::rc::Rc;

use bytes::Bytes;
use memchr::memmem::Finder;

use crate::net::http::body::Filter;

/// What to replace, and with what.
#[derive(Clone, Default)]
pub struct Redactions(Vec<(Finder<'static>, Vec<u8>)>);

/// The state of one stream.
pub struct Redactor {
    redactions: Rc<Redactions>,
    /// The end of the input so far, if it could be the start of a credential.
    held: Vec<u8>,
}

impl Redactions {
    /// A shorter value, such as a local server's `test`, would match ordinary text.
    pub const MIN_LENGTH: usize = 8;

    /// Returns false if `credential` is too short to search for.
    pub(super) fn add(&mut self, credential: &str, replacement: &str) -> bool {
        let is_long = credential.len() >= Self::MIN_LENGTH;
        if is_long {
            let finder = Finder::new(credential).into_owned();
            self.0.push((finder, replacement.into()));
        }
        is_long
    }

    /// Adds `credential` with a replacement of the same length, which leaves git's framing intact.
    pub fn mask(&mut self, credential: &str) -> bool {
        self.add(credential, &"*".repeat(credential.len()))
    }

    pub(super) fn extend(&mut self, other: &Self) {
        self.0.extend_from_slice(&other.0);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn keeps_length(&self) -> bool {
        (self.0.iter()).all(|(finder, replacement)| finder.needle().len() == replacement.len())
    }

    pub fn occurs_in(&self, text: &[u8]) -> bool {
        self.first(text).is_some()
    }

    pub fn apply(&self, text: &[u8]) -> Vec<u8> {
        let (mut output, rest) = self.replace(text, text.len());
        output.extend_from_slice(rest);
        output
    }

    /// Replaces the matches that start before `end`. Returns the text up to the last of them, and
    /// what follows it.
    fn replace<'a>(&self, text: &'a [u8], end: usize) -> (Vec<u8>, &'a [u8]) {
        let (mut output, mut done) = (Vec::new(), 0);
        while let Some((at, length, replacement)) = self.first(&text[done..])
            && done + at < end
        {
            output.extend_from_slice(&text[done..][..at]);
            output.extend_from_slice(replacement);
            done += at + length;
        }
        (output, &text[done..])
    }

    /// The position, length and replacement of the first match. Of two at one place, the longer.
    fn first(&self, text: &[u8]) -> Option<(usize, usize, &[u8])> {
        let matches = self.0.iter().filter_map(|(finder, replacement)| {
            Some((finder.find(text)?, finder.needle().len(), &replacement[..]))
        });
        matches.min_by_key(|&(at, length, _)| (at, usize::MAX - length))
    }

    /// The length of the longest end of `text` that more input could complete to a credential.
    fn unfinished(&self, text: &[u8]) -> usize {
        let of = |needle: &[u8]| {
            let mut lengths = (1..needle.len().min(text.len() + 1)).rev();
            lengths.find(|&length| {
                text[text.len() - length] == needle[0] && text.ends_with(&needle[..length])
            })
        };
        let lengths = self.0.iter().filter_map(|(finder, _)| of(finder.needle()));
        lengths.max().unwrap_or(0)
    }
}

impl Redactor {
    pub fn new(redactions: &Rc<Redactions>) -> Self {
        Self {
            redactions: Rc::clone(redactions),
            held: Vec::new(),
        }
    }

    /// Holds back only what could be the start of a credential, so an event that ends in a line
    /// break is never delayed.
    pub fn push(&mut self, chunk: Bytes) -> Bytes {
        let text = if self.held.is_empty() {
            chunk
        } else {
            [&self.held[..], &chunk].concat().into()
        };
        let settled = text.len() - self.redactions.unfinished(&text);
        let (mut output, rest) = self.redactions.replace(&text, settled);
        let (sent, held) = rest.split_at(rest.len() - self.redactions.unfinished(rest));
        self.held = held.into();
        if output.is_empty() {
            return text.slice_ref(sent);
        }
        output.extend_from_slice(sent);
        output.into()
    }

    pub fn finish(&mut self) -> Bytes {
        self.redactions
            .apply(&std::mem::take(&mut self.held))
            .into()
    }
}

impl Filter for Redactor {
    fn push(&mut self, input: &mut Bytes) -> std::io::Result<Bytes> {
        Ok(Redactor::push(self, std::mem::take(input)))
    }

    fn finish(&mut self) -> std::io::Result<Bytes> {
        Ok(Redactor::finish(self))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const KEYS: [&str; 3] = ["abababab", "abababab-long", "b-longer-key"];

    fn redactions() -> Rc<Redactions> {
        let mut redactions = Redactions::default();
        for (index, key) in KEYS.iter().enumerate() {
            redactions.add(key, &format!("<{index}>"));
        }
        Rc::new(redactions)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_chunks_do_not_change_the_result(text in "(ab|abab|a|-long|er-key|x){0,24}", size in 1..20usize) {
            let redactions = redactions();
            let mut redactor = Redactor::new(&redactions);
            let mut output = Vec::new();
            for chunk in text.as_bytes().chunks(size) {
                output.extend(redactor.push(Bytes::copy_from_slice(chunk)));
            }
            output.extend(redactor.finish());
            prop_assert!(!redactions.occurs_in(&output));
            prop_assert_eq!(output, redactions.apply(text.as_bytes()));
        }
    }

    #[test]
    fn only_what_could_start_a_key_is_held_back() {
        let mut redactor = Redactor::new(&redactions());
        assert_eq!(redactor.push("data: abab\n\n".into()), "data: abab\n\n");
        assert_eq!(redactor.push("x abab".into()), "x ");
        assert_eq!(redactor.push("abab!".into()), "<0>!");
    }
}

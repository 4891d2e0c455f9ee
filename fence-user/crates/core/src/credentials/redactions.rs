//! Replaces known credentials in text.

use memchr::memmem::Finder;

/// What to replace, and with what.
#[derive(Clone, Default)]
pub struct Redactions(Vec<(Finder<'static>, Vec<u8>)>);

impl Redactions {
    /// A shorter value, such as a local server's `test`, would match ordinary text.
    pub const MIN_LENGTH: usize = 8;

    /// Returns false if `credential` is too short to search for.
    pub fn add(&mut self, credential: &str, replacement: &str) -> bool {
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

    pub fn extend(&mut self, other: &Self) {
        self.0.extend_from_slice(&other.0);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether each replacement is as long as its credential.
    pub fn keeps_length(&self) -> bool {
        self.0
            .iter()
            .all(|(finder, replacement)| finder.needle().len() == replacement.len())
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
    pub fn replace<'a>(&self, text: &'a [u8], end: usize) -> (Vec<u8>, &'a [u8]) {
        let mut output = Vec::new();
        let mut done = 0;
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
    pub fn unfinished(&self, text: &[u8]) -> usize {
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

//! Replaces credentials in a stream, which may split one across chunks.

use std::rc::Rc;

use bytes::Bytes;
use fence_core::credentials::Redactions;

use crate::net::http::body::Filter;

/// The state of one stream.
pub struct Redactor {
    redactions: Rc<Redactions>,
    /// The end of the input so far, if it could be the start of a credential.
    held: Vec<u8>,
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

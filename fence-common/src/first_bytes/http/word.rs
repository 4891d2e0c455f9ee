//! A short word of ASCII, packed so that comparing it with a keyword takes no loop.

use bytemuck::{Pod, Zeroable};

const BITS: u32 = 7;
const LETTERS_IN_HALF: u32 = u64::BITS / BITS;
/// Where the oldest letter of a full half is.
const OLDEST: u32 = (LETTERS_IN_HALF - 1) * BITS;

/// The first 18 letters of a word, in lower case. A keyword has at most 17, so that no longer word
/// equals one.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
pub struct Word {
    earlier: u64,
    latest: u64,
}

impl Word {
    pub const EMPTY: Self = Self {
        earlier: 0,
        latest: 0,
    };

    pub const fn keyword(text: &str) -> Self {
        assert!(text.len() < 2 * LETTERS_IN_HALF as usize);
        let mut word = Self::EMPTY;
        let mut index = 0;
        while index < text.len() {
            word.push(text.as_bytes()[index]);
            index += 1;
        }
        word
    }

    /// Only for a printable `byte` is the comparison exact.
    #[inline(always)]
    pub const fn push(&mut self, byte: u8) {
        if self.earlier >> OLDEST == 0 {
            let letter = (byte | 0x20) & 0x7f;
            self.earlier = self.earlier << BITS | self.latest >> OLDEST;
            self.latest = (self.latest & ((1 << OLDEST) - 1)) << BITS | letter as u64;
        }
    }
}

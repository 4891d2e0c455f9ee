//! The status with which the server answered the latest HTTP/1 request. It says whether an upgrade
//! or a tunnel was granted.
//!
//! A position is a place in the server's stream, such as a TCP sequence number. Positions wrap.

use bytemuck::{Pod, Zeroable};

const STATUS_OFFSET: u32 = "HTTP/1.1 ".len() as u32;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Reply {
    /// The position of the first byte that the client has yet to receive. Keep it current before
    /// pushing the client's bytes.
    pub received: u32,
    /// The position of the reply's first byte. Set it first to that of the server's first byte.
    pub start: u32,
    /// Zero for each digit that has not arrived.
    status: [u8; 3],
    zero: [u8; 5],
}

impl Reply {
    /// Takes what it needs of `length` bytes from the server, the first of which is at `position`.
    /// They may come in any order, and more than once.
    #[inline(always)]
    pub fn read(&mut self, position: u32, length: u32, byte_at: impl Fn(u32) -> u8) {
        let mut offset = self
            .start
            .wrapping_add(STATUS_OFFSET)
            .wrapping_sub(position);
        for digit in &mut self.status {
            // A digit is kept, since its position comes round again after 4 GiB.
            if offset < length && *digit == 0 {
                *digit = byte_at(offset);
            }
            offset = offset.wrapping_add(1);
        }
    }

    /// Takes the server's next bytes for the reply, as they are unless the client pipelines.
    #[inline(always)]
    pub(super) fn expect_next(&mut self) {
        self.start = self.received;
        self.status = [0; 3];
    }

    #[inline(always)]
    pub(super) fn is_upgrade(&self) -> bool {
        matches!(self.status, [b'1', b'0', b'1'])
    }

    #[inline(always)]
    pub(super) fn is_success(&self) -> bool {
        self.status[0] == b'2'
    }
}

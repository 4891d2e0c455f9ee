//! A count of the bytes on a connection to a server.

#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub sent: u64,
    pub received: u64,
}

impl Traffic {
    pub fn sent(bytes: usize) -> Self {
        Self {
            sent: bytes as u64,
            received: 0,
        }
    }

    pub fn received(bytes: usize) -> Self {
        Self {
            sent: 0,
            received: bytes as u64,
        }
    }
}

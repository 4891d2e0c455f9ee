//! Bounds the memory of the bodies that the routes hold whole, over all of a job's connections.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::net::http::Failure;
use crate::net::http::body::{self, Body};

const MAX_BYTES: usize = 128 << 20;

#[derive(Clone)]
pub struct Memory(Arc<Semaphore>);

/// Bytes that count until this is dropped.
pub struct Share(OwnedSemaphorePermit);

struct Counted {
    bytes: Vec<u8>,
    _share: Share,
}

impl Memory {
    pub fn reserve(&self, bytes: usize) -> Result<Share, Failure> {
        let bytes = u32::try_from(bytes).map_err(|_| Failure::OutOfMemory)?;
        let permit = Arc::clone(&self.0).try_acquire_many_owned(bytes);
        permit.map(Share).map_err(|_| Failure::OutOfMemory)
    }

    /// Counts `bytes` for as long as any part of the result is kept.
    pub fn hold(&self, bytes: Vec<u8>) -> Result<Bytes, Failure> {
        let _share = self.reserve(bytes.len())?;
        Ok(Bytes::from_owner(Counted { bytes, _share }))
    }

    /// All of a body, unless it has more than `limit` bytes.
    pub async fn collect(&self, mut body: Body, limit: usize) -> Result<Option<Bytes>, Failure> {
        let mut bytes = Vec::new();
        let mut share = self.reserve(0)?;
        while let Some(more) = body::next(&mut body).await? {
            if bytes.len() + more.len() > limit {
                return Ok(None);
            }
            share.add(self.reserve(more.len())?);
            bytes.extend_from_slice(&more);
        }
        Ok(Some(Bytes::from_owner(Counted {
            bytes,
            _share: share,
        })))
    }

    /// Like [`Self::collect`], for a server's reply.
    pub async fn collect_reply(&self, body: Body, limit: usize) -> Result<Bytes, Failure> {
        self.collect(body, limit).await?.ok_or_else(|| {
            Failure::Upstream(format!(
                "a reply that fence must read whole has over {} MiB",
                limit >> 20
            ))
        })
    }
}

impl Share {
    pub fn add(&mut self, other: Self) {
        self.0.merge(other.0);
    }
}

impl Default for Memory {
    fn default() -> Self {
        Self(Semaphore::new(MAX_BYTES).into())
    }
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_count_until_their_last_part_is_dropped() {
        let memory = Memory::default();
        let _rest = memory.reserve(MAX_BYTES - 10).unwrap();
        let part = memory.hold(vec![0; 10]).unwrap().slice(..1);
        assert!(memory.hold(vec![0]).is_err());
        drop(part);
        assert!(memory.hold(vec![0]).is_ok());
    }
}

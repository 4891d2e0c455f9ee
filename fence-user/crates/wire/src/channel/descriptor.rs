//! Descriptors as fields of messages.
//!
//! The kernel passes descriptors beside a message's bytes, as one list (`SCM_RIGHTS`). In the bytes,
//! each [`Fd`] is an index into that list. serde has no way to hand a field such a list, so it is
//! kept in a thread-local variable while one message is encoded or decoded.

use std::cell::RefCell;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use serde::de::{DeserializeOwned, Error as _};
use serde::ser::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

thread_local! {
    /// Copies of the descriptors in the message that is being encoded.
    static OUTGOING: RefCell<Option<Vec<OwnedFd>>> = const { RefCell::new(None) };
    /// The descriptors of the message that is being decoded. Each field takes its own out.
    static INCOMING: RefCell<Vec<Option<OwnedFd>>> = const { RefCell::new(Vec::new()) };
}

/// A descriptor in a message. The sender's stays open until the sender drops the message.
#[derive(Debug)]
pub struct Fd(pub OwnedFd);

impl Fd {
    /// For a descriptor that the sender goes on using.
    pub fn copy_of(fd: impl AsFd) -> io::Result<Self> {
        fd.as_fd().try_clone_to_owned().map(Self)
    }
}

impl AsFd for Fd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Returns the message as JSON, and the descriptors that the JSON refers to.
pub(crate) fn encode(message: &impl Serialize) -> io::Result<(Vec<u8>, Vec<OwnedFd>)> {
    OUTGOING.set(Some(Vec::new()));
    let json = serde_json::to_vec(message);
    let descriptors = OUTGOING.take().unwrap_or_default();
    Ok((json?, descriptors))
}

/// Fails with `InvalidData` unless the message's fields use each of `descriptors` exactly once.
pub(crate) fn decode<T: DeserializeOwned>(json: &[u8], descriptors: Vec<OwnedFd>) -> io::Result<T> {
    INCOMING.set(descriptors.into_iter().map(Some).collect());
    let message = serde_json::from_slice(json);
    let unused = INCOMING.take();
    let message = message.map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
    if unused.iter().any(Option::is_some) {
        let problem = "the message came with a descriptor that it has no field for";
        return Err(io::Error::new(io::ErrorKind::InvalidData, problem));
    }
    Ok(message)
}

/// Adds `fd` to the list of the message that is being encoded, and writes its index.
pub(crate) fn serialize<S: Serializer>(fd: BorrowedFd, serializer: S) -> Result<S::Ok, S::Error> {
    let index = OUTGOING.with_borrow_mut(|list| {
        let Some(list) = list else {
            return Err(S::Error::custom("only a channel can carry a descriptor"));
        };
        let Ok(copy) = fd.try_clone_to_owned() else {
            return Err(S::Error::custom("too many open files: raise `ulimit -n`"));
        };
        list.push(copy);
        Ok(list.len() - 1)
    })?;
    index.serialize(serializer)
}

impl Serialize for Fd {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serialize(self.as_fd(), serializer)
    }
}

impl<'de> Deserialize<'de> for Fd {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let index = usize::deserialize(deserializer)?;
        match INCOMING.with_borrow_mut(|list| list.get_mut(index)?.take()) {
            Some(fd) => Ok(Self(fd)),
            None => Err(D::Error::custom("the message lacks a descriptor")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn descriptors(count: usize) -> Vec<OwnedFd> {
        (0..count).map(|_| io::pipe().unwrap().0.into()).collect()
    }

    #[test]
    fn each_descriptor_belongs_to_exactly_one_field() {
        let decode = |json: &str, count| decode::<Vec<Fd>>(json.as_bytes(), descriptors(count));
        assert_eq!(decode("[1,0]", 2).unwrap().len(), 2);
        for (json, count) in [("[0,1]", 1), ("[0]", 2), ("[0,0]", 1), ("[0,0]", 2)] {
            let error = decode(json, count).unwrap_err();
            assert_eq!(error.kind(), io::ErrorKind::InvalidData, "{json} {count}");
        }
    }

    #[test]
    fn a_descriptor_cannot_be_stored_as_text() {
        assert!(serde_json::to_string(&Fd(descriptors(1).remove(0))).is_err());
        assert!(serde_json::from_str::<Fd>("0").is_err());
    }
}

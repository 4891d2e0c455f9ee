//! Whatever a caller writes to the root helper is refused, or read as a message that means the same
//! when it is sent again.

#![no_main]

use std::io::{IoSlice, Read};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::{Component, Path};

use fence_wire::channel::{Receiver, Sender};
use fence_wire::helper::{Attach, Control, Remount, Task, Verify};
use fence_wire::jail::build::InitRequest;
use fence_wire::warden;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Fits in a socket's buffer even once it is encoded again, so that writing it cannot block.
const MAX_INPUT: usize = 32 << 10;
/// Each input is tried with every number of descriptors up to this.
const MAX_DESCRIPTORS: usize = 3;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let bytes = &bytes[..bytes.len().min(MAX_INPUT)];
    // Mutation seldom keeps a length right, so the input is tried as a body too.
    let framed = [&(bytes.len() as u32).to_ne_bytes()[..], bytes].concat();
    for stream in [bytes, &framed] {
        for descriptors in 0..=MAX_DESCRIPTORS {
            check::<InitRequest>(stream, descriptors);
            check::<warden::Request>(stream, descriptors);
            check::<Control>(stream, descriptors);
            check::<Remount>(stream, descriptors);
            check::<Attach>(stream, descriptors);
            check::<Verify>(stream, descriptors);
            if let Some(task) = check::<Task>(stream, descriptors) {
                check_id(&task);
            }
        }
    }
});

/// Root makes a file and a cgroup of this name.
fn check_id(task: &Task) {
    let id = match task {
        Task::Job { job, .. } => job.id.to_string(),
        Task::Attachment { attachment, .. } => attachment.id.to_string(),
    };
    let parts = Path::new(&id).components();
    assert!(parts.eq([Component::Normal(id.as_ref())]));
}

/// Returns the first message in `stream`, unless it is refused.
fn check<T: Serialize + DeserializeOwned>(stream: &[u8], descriptors: usize) -> Option<T> {
    let message = decode(stream, descriptors)?;
    let encoded = encode(&message);
    let again: T = decode(&encoded, descriptors).unwrap();
    assert_eq!(encode(&again), encoded);
    Some(message)
}

fn decode<T: DeserializeOwned>(stream: &[u8], descriptors: usize) -> Option<T> {
    let (caller, helper) = UnixStream::pair().unwrap();
    let (passed, _) = UnixStream::pair().unwrap();
    let passed = vec![passed.as_fd(); descriptors];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    assert!(control.push(SendAncillaryMessage::ScmRights(&passed)));
    let bytes = [IoSlice::new(stream)];
    sendmsg(&caller, &bytes, &mut control, SendFlags::empty()).unwrap();
    drop(caller);
    Receiver::from(helper).receive().ok()
}

fn encode<T: Serialize>(message: &T) -> Vec<u8> {
    let (sender, mut receiver) = UnixStream::pair().unwrap();
    Sender::from(sender).send(message).unwrap();
    let mut bytes = Vec::new();
    receiver.read_to_end(&mut bytes).unwrap();
    bytes
}

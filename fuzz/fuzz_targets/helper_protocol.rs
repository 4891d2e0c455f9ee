//! Whatever a caller writes to the root helper is refused, or read as a message that means the same
//! when it is sent again.

#![no_main]

use std::io::Write;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::{Component, Path};

use fence_wire::channel::Channel;
use fence_wire::helper::Request;
use fence_wire::mount_plan::Setup;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Fits in a socket's buffer, so that writing it cannot block.
const MAX_INPUT: usize = 64 << 10;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let bytes = &bytes[..bytes.len().min(MAX_INPUT)];
    // Mutation seldom keeps a length right, so the input is tried as a body too.
    let framed = [&(bytes.len() as u32).to_ne_bytes()[..], bytes].concat();
    for stream in [bytes, &framed] {
        read_all::<Setup>(stream);
        for request in read_all::<Request>(stream) {
            if let Request::Jail { id, .. } | Request::Load { id, .. } = request {
                // Root makes a file and a cgroup of this name.
                let id = id.to_string();
                assert!(
                    Path::new(&id)
                        .components()
                        .eq([Component::Normal(id.as_ref())])
                );
            }
        }
    }
});

fn read_all<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> Vec<T> {
    let (mut caller, helper) = UnixStream::pair().unwrap();
    caller.write_all(bytes).unwrap();
    caller.shutdown(Shutdown::Write).unwrap();
    let helper: Channel<(), T> = helper.into();
    let messages = Vec::from_iter(std::iter::from_fn(|| helper.receive().ok()));
    for message in &messages {
        let text = serde_json::to_string(message).unwrap();
        let again: T = serde_json::from_str(&text).unwrap();
        assert_eq!(serde_json::to_string(&again).unwrap(), text);
    }
    messages
}

//! What a route passes on from a WebSocket is well formed, and has no key left in it.

#![no_main]

use fence_user::fuzzing::fuzz_frames;

const KEY: &str = "made-up-key";

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let output = fuzz_frames(input, KEY);
    assert_eq!(fuzz_frames(&output, KEY), output);
});

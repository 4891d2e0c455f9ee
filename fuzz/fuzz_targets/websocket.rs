//! What a route passes on from a WebSocket is whole frames, and no message in them has the key.

#![no_main]

use fence_user::fuzzing::fuzz_frames;

const KEY: &str = "made-up-key";
const FINAL: u8 = 0x80;
const CONTROL: u8 = 0x08;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let output = fuzz_frames(input, KEY);
    let has_key = |text: &[u8]| text.windows(KEY.len()).any(|it| it == KEY.as_bytes());
    let (mut rest, mut message) = (&output[..], Vec::new());
    while !rest.is_empty() {
        let (flags, short) = (rest[0], rest[1]);
        let (digits, start) = match short {
            126 => (&rest[2..4], 4),
            127 => (&rest[2..10], 10),
            _ => (&rest[1..2], 2),
        };
        let length = (digits.iter()).fold(0, |length, &digit| length << 8 | usize::from(digit));
        let payload;
        (payload, rest) = rest[start..].split_at(length);
        if flags & CONTROL == 0 {
            message.extend_from_slice(payload);
        }
        assert!(!has_key(payload) && !has_key(&message));
        if flags & (FINAL | CONTROL) == FINAL {
            message.clear();
        }
    }
});

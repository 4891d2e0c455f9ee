//! The refs that fence finds in a push are all that a lax server would find in the bytes sent on.

#![no_main]

use fence_user::fuzzing::fuzz_push;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((names, sent)) = fuzz_push(input) else {
        return;
    };
    let (mut found, mut rest) = (Vec::new(), &sent[..]);
    while rest != b"0000" {
        let length = usize::from_str_radix(str::from_utf8(&rest[..4]).unwrap(), 16).unwrap();
        let (packet, after) = rest.split_at(length);
        for line in str::from_utf8(&packet[4..]).unwrap().split_terminator('\n') {
            let command = line.split('\0').next().unwrap();
            found.extend(command.splitn(3, ' ').nth(2));
        }
        rest = after;
    }
    assert_eq!(found, names);
});

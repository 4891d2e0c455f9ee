//! The BTF scan ends on any input, with facts or with an error.

#![no_main]

libfuzzer_sys::fuzz_target!(|btf: &[u8]| {
    let _ = std::hint::black_box(fence_user::fuzzing::KernelLayout::scan(btf));
});

//! fence's kernel programs. `cargo xtask ebpf` builds them into the object that `fence` embeds.

#![cfg_attr(target_arch = "bpf", no_std, no_main, feature(core_intrinsics))]
#![cfg_attr(
    target_arch = "bpf",
    allow(
        internal_features,
        reason = "atomic addition on this target is an intrinsic only"
    )
)]

#[cfg(target_arch = "bpf")]
mod programs;

#[cfg(not(target_arch = "bpf"))]
fn main() -> Result<(), &'static str> {
    Err("this crate runs in the kernel: build it with `cargo xtask ebpf`")
}

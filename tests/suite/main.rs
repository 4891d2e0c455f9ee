//! The real binary on the real kernel. `cargo xtask test` runs all of it; `cargo xtask vm` runs `guards` on
//! older kernels.

mod sealed;

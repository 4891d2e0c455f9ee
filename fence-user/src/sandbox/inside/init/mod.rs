//! Init: the jail's first process, from the moment that it executes `fence`. It is the job's user, and
//! has no capability. It exits when the supervisor does, and the kernel then ends every other process of
//! the PID namespace.

mod spawner;
mod start;

pub use start::init;

//! A client of the control socket that makes none of fence's own checks.

use fence_lab::{Job, Lab};

/// Prints the answer of `run` to `request`, or nothing if the run hangs up. Any rules are added as
/// further arguments.
pub fn control_request<'lab>(lab: &'lab Lab, run: &str, request: &str) -> Job<'lab> {
    let program = include_str!("programs/control_request.py");
    lab.command(["python3", "-c", program, run, request])
}

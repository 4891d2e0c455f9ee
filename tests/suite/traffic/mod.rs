//! Traffic to listed hosts: what is still checked, and what the receipt says of it.

mod answers;
mod http3;
mod lookups;
mod requests;

use fence_lab::*;

/// The flags for each way to a listed host.
const WAYS: [&str; 2] = ["", "--proxy"];

/// What `fence report` prints for `run`, with these further arguments.
fn report(lab: &Lab, run: &Output, arguments: &str) -> Output {
    let receipt = run.receipt_path().display();
    lab.fence(format!("report {receipt} {arguments}"))
        .run()
        .succeeds()
}

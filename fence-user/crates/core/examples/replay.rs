//! Shows what a new policy would do to the traffic of an earlier run.
//!
//! `cargo run -p fence-core --example replay -- POLICY RECEIPT`

#![expect(
    clippy::disallowed_methods,
    clippy::disallowed_macros,
    reason = "the caller of the library does the I/O"
)]

use std::{env, fs};

use fence_core::{Policy, Receipt};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [policy, receipt] = &Vec::from_iter(env::args_os().skip(1))[..] else {
        return Err("give a policy file and a receipt".into());
    };
    let policy = Policy::parse(&fs::read(policy)?, env::vars_os())?;
    for run in Receipt::parse(&fs::read(receipt)?)? {
        for connection in run.connections() {
            let host = connection.host();
            let port = connection.port();
            match policy.decide(&host, port, connection.protocol()).reason() {
                None => println!("still allowed: {host:?} port {port}"),
                Some(reason) => println!("now refused: {host:?} port {port}: {}", reason.why()),
            }
        }
        for denial in run.denials() {
            println!(
                "was refused: {}: {}",
                denial.target(),
                denial.reason().why()
            );
        }
    }
    Ok(())
}

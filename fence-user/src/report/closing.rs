//! What fence says when a run ends.

use super::words::counted;
use crate::receipt::{Finished, Sink, denial_line, printable};

/// Prints the short summary on standard error.
pub fn conclude(finished: &Finished, quiet: bool) {
    let receipt = &finished.receipt;
    let mut lines = finished.problems.clone();
    if !quiet {
        let unsaid = receipt.denials.iter().enumerate();
        let unsaid = unsaid.filter(|(row, d)| !d.quiet && !finished.announced.contains(row));
        lines.extend(unsaid.take(10).map(|(_, d)| denial_line(d, receipt.mode)));
        lines.push(counted(receipt.denials.len() as u64, "denial"));
    }
    if let Some(mut stderr) = Sink::stderr() {
        for line in lines {
            stderr.write(&format!("fence: {}\n", printable(&line)));
        }
        stderr.close();
    }
}

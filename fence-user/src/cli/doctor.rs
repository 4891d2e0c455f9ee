//! `fence doctor`: tries each thing that a run needs.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use fence_core::receipt::{Exit, Limit};
use fence_core::warning::Warning;
use fence_sys::cgroup::Hierarchy;
use fence_wire::helper::{KEPT_DIRECTORY, KeptSets, MAX_KEPT_SETS_PER_USER};
use fence_wire::outcome::Outcome;

use crate::net::dns::trial;
use crate::os::runtime::run_tasks;
use crate::os::streams::print;
use crate::session::{FAILURE, Options, Prepared, Purpose, Workload, ensure_not_fenced};

/// The lines that `fence doctor` prints.
#[derive(Default)]
struct Findings {
    text: String,
    is_missing_something: bool,
}

pub fn run() -> Result<ExitCode> {
    let mut findings = Findings::default();
    findings.check(
        "nesting",
        ensure_not_fenced().map(|()| "outside any fence".into()),
    );
    findings.check(
        "cgroup v2",
        Hierarchy::find().map(|found| found.mount_point.display().to_string()),
    );
    findings.check("kernel types", kernel_types());
    let mut limits = String::new();
    if !findings.is_missing_something {
        limits = try_a_fence(&mut findings)?;
    }
    print(&findings.text)?;
    if findings.is_missing_something {
        print("fence cannot run here until that is fixed.\n")?;
        return Ok(FAILURE.into());
    }
    print(&limits)?;
    Ok(ExitCode::SUCCESS)
}

impl Findings {
    fn check(&mut self, what: &str, outcome: Result<String>) {
        match outcome {
            Ok(found) => self.text += &format!("ok       {what}: {found}\n"),
            Err(error) => {
                self.text += &format!("MISSING  {what}: {error:#}\n");
                self.is_missing_something = true;
            }
        }
    }
}

/// Setting up a real fence tests the kernel's features more reliably than checking its version.
/// Returns the text of that fence's limits.
fn try_a_fence(findings: &mut Findings) -> Result<String> {
    let options = Options {
        purpose: Purpose::Doctor,
        ..Options::default()
    };
    let prepared = match Prepared::new(options, Workload::trial()) {
        Ok(prepared) => prepared,
        Err(error) => {
            findings.check("trial fence", Err(error));
            return Ok(String::new());
        }
    };
    let system = rustix::system::uname();
    let kernel = system.release().to_string_lossy();
    let landlock = fence_sys::mount::landlock_abi();
    let built = format!(
        "root helper, eBPF programs and jail work on Linux {kernel}, Landlock ABI {landlock}"
    );
    findings.check("trial fence", Ok(built));
    findings.text += &kept_text(prepared.kept_sets());
    let limits = limits_text(prepared.limits());
    let open_sockets = prepared.socket_warnings();
    findings.check("lookup", trial_lookup(prepared));
    findings.text += &upstream_lookup()?;
    findings.text += &sockets_text(&open_sockets);
    Ok(limits)
}

fn trial_lookup(prepared: Prepared) -> Result<String> {
    let cause = match prepared.run()?.exit {
        Exit::Code(0) => return Ok("fence's resolver answered a job over UDP and TCP".into()),
        Exit::Code(errno) => std::io::Error::from_raw_os_error(errno.into()).to_string(),
        Exit::Signal(signal) => format!("signal {signal}"),
    };
    bail!(
        "a job gets no answer from fence's resolver on 127.0.0.1 ({cause}): let UDP and TCP pass on \
         loopback, ports 61000 to 65535, in the firewall and the routing rules"
    )
}

/// A host that is offline can still run a fence, so this is only a warning.
fn upstream_lookup() -> Result<String> {
    let name = trial::OUTSIDE_NAME;
    if run_tasks(async { Ok(trial::upstream_answers().await?) })? {
        Ok(format!(
            "ok       resolvers: the host's answered for {name}\n"
        ))
    } else {
        Ok(format!(
            "warning  resolvers: none in /etc/resolv.conf answered for {name}, so listed names will not resolve\n"
        ))
    }
}

fn kept_text(kept: Outcome<KeptSets>) -> String {
    match kept {
        Ok(KeptSets { count, .. }) => format!(
            "ok       kept programs: {count} of at most {MAX_KEPT_SETS_PER_USER} sets for this user, in {KEPT_DIRECTORY}\n"
        ),
        Err(why) => format!("warning  kept programs: none, so every start is slower: {why}\n"),
    }
}

fn sockets_text(warnings: &[Warning]) -> String {
    if warnings.is_empty() {
        return "ok       Unix sockets: the host's are closed, unless the policy lists them\n"
            .into();
    }
    let line = |warning| format!("warning  Unix sockets: {warning}\n");
    warnings.iter().map(line).collect()
}

fn kernel_types() -> Result<String> {
    let path = fence_sys::bpf::KERNEL_BTF;
    ensure!(
        Path::new(path).exists(),
        "there is no {path}: use Linux 6.1 or later, built with CONFIG_DEBUG_INFO_BTF"
    );
    Ok(path.into())
}

pub fn limits_text(limits: &[Limit]) -> String {
    let style = textwrap::Options::new(100)
        .initial_indent("  ")
        .subsequent_indent("      ");
    let line =
        |limit: &Limit| textwrap::fill(&format!("{}: {}", limit.id, limit.text), &style) + "\n";
    format!("Limits:\n{}", limits.iter().map(line).collect::<String>())
}

//! `fence doctor`: tries each thing that a run needs.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use fence_core::receipt::{Exit, Limit};
use fence_helper::btf;
use fence_sys::cgroup::Hierarchy;

use crate::net::dns::trial;
use crate::os::runtime::run_tasks;
use crate::os::streams::print;
use crate::session::{Options, Prepared, Purpose, Workload, ensure_not_fenced};

pub fn run() -> Result<ExitCode> {
    let mut text = String::new();
    let mut check = |what: &str, outcome: Result<String>| {
        text += &match &outcome {
            Ok(found) => format!("ok       {what}: {found}\n"),
            Err(error) => format!("MISSING  {what}: {error:#}\n"),
        };
        outcome.is_ok()
    };
    let basics = [
        check(
            "nesting",
            ensure_not_fenced().map(|()| "outside any fence".into()),
        ),
        check(
            "cgroup v2",
            Hierarchy::find().map(|found| found.mount_point.display().to_string()),
        ),
        check("kernel types", kernel_types()),
    ];
    // Setting up a real fence tests the kernel's features more reliably than checking its version.
    let mut limits = None;
    if basics.iter().all(|&passed| passed) {
        let options = Options {
            purpose: Purpose::Doctor,
            ..Options::default()
        };
        let prepared = Prepared::new(options, Workload::Command(Vec::new()));
        let kernel = rustix::system::uname()
            .release()
            .to_string_lossy()
            .into_owned();
        let landlock = fence_sys::mount::landlock_abi();
        let built = || {
            format!(
                "root helper, eBPF programs and jail work on Linux {kernel}, Landlock ABI {landlock}"
            )
        };
        match prepared {
            Ok(prepared) => {
                check("trial fence", Ok(built()));
                let found = limits_text(prepared.limits());
                let open_sockets = prepared.socket_warnings();
                limits = check("lookup", trial_lookup(prepared)).then_some(found);
                text += &upstream_lookup()?;
                text += &sockets_text(&open_sockets);
            }
            Err(error) => drop(check("trial fence", Err(error))),
        }
    }
    print(
        &(text
            + limits
                .as_deref()
                .unwrap_or("fence cannot run here until that is fixed.\n")),
    )?;
    Ok(if limits.is_some() {
        ExitCode::SUCCESS
    } else {
        crate::session::FAILURE.into()
    })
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
    Ok(
        match run_tasks(async { Ok(trial::upstream_answers().await?) })? {
            true => format!("ok       resolvers: the host's answered for {name}\n"),
            false => format!(
                "warning  resolvers: none in /etc/resolv.conf answered for {name}, so listed names will not resolve\n"
            ),
        },
    )
}

fn sockets_text(warnings: &[String]) -> String {
    if warnings.is_empty() {
        return "ok       Unix sockets: the host's are closed, unless the policy lists them\n"
            .into();
    }
    let line = |warning| format!("warning  Unix sockets: {warning}\n");
    warnings.iter().map(line).collect()
}

fn kernel_types() -> Result<String> {
    let path = btf::VMLINUX;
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

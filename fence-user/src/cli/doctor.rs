//! `fence doctor`: tries each thing that a run needs.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::policy_args::print;
use crate::cgroup::Hierarchy;
use crate::kernel::btf;
use crate::receipt::Limit;
use crate::supervisor::{Options, Prepared, ensure_not_fenced};
use crate::sys;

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
            "position",
            ensure_not_fenced().map(|()| "outside any fence".into()),
        ),
        check(
            "cgroup v2",
            Hierarchy::find().map(|found| found.mount_point.display().to_string()),
        ),
        check("kernel types", kernel_types()),
    ];
    // A real set-up shows more than any version number.
    let mut limits = None;
    if basics.iter().all(|&passed| passed) {
        let prepared = Prepared::new(Options::default(), None, Vec::new(), false);
        limits = prepared
            .as_ref()
            .ok()
            .map(|prepared| limits_text(prepared.limits()));
        let kernel = rustix::system::uname()
            .release()
            .to_string_lossy()
            .into_owned();
        let landlock = sys::mount::landlock_abi();
        let built = |_| {
            format!(
                "root helper, eBPF programs and jail work on Linux {kernel}, Landlock ABI {landlock}"
            )
        };
        check("trial fence", prepared.map(built));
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
        super::FAILURE.into()
    })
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

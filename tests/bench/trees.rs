//! The start in a project with many entries, or many repositories.

use anyhow::Result;
use fence_lab::Lab;

use crate::contender::{Wrapper, in_shell, time_commands};
use crate::stage::EARLIER_FENCE;
use crate::table::{Table, duration};

const HEADER: &[&str] = &[
    "`run --files workspace` of `true`",
    "Time",
    "Against half the size",
    "The earlier build",
    "Against that",
];
const TOP: &str = "/home/alice/trees";

/// Defines `entries(top, count)`, where each directory has nine files, and ten subdirectories down to the
/// fourth level.
pub const ENTRIES: &str = "
import pathlib
def entries(top, count):
    for number in range(count * 9 // 100):
        pathlib.Path(top, *(f'dir{digit}' for digit in [number // 1000, *f'{number % 1000:03}'])).mkdir(parents=True)
    for directory in list(pathlib.Path(top).rglob('*')):
        for number in range(9):
            (directory / f'file{number}.c').touch()
";

const REPOSITORIES: &str = "
import shutil, subprocess
subprocess.run(['git', 'init', '-q', 'template'], check=True)
for count in 2000, 4000:
    for number in range(count):
        shutil.copytree('template', f'{count}/group{number // 50}/repository{number}')
";

struct Case {
    label: &'static str,
    /// Enters the project.
    script: &'static str,
    size: Size,
}

#[derive(Clone, Copy, PartialEq)]
enum Size {
    Any,
    TwiceTheLast,
}

pub fn entries(lab: &Lab) -> Result<Table> {
    let make = format!("{ENTRIES}\nentries('200k', 200_000)\nentries('400k', 400_000)");
    let cases = [
        Case::new("An empty project", "mkdir -p empty; cd empty", Size::Any),
        Case::new("200,000 entries", "cd 200k", Size::Any),
        Case::new("400,000 entries", "cd 400k", Size::TwiceTheLast),
        Case::new(
            "200,000 entries, the first time",
            "cd 200k; XDG_STATE_HOME=$XDG_STATE_HOME/$$",
            Size::Any,
        ),
        Case::new(
            "400,000 entries, the first time",
            "cd 400k; XDG_STATE_HOME=$XDG_STATE_HOME/$$",
            Size::TwiceTheLast,
        ),
    ];
    measure(lab, &make, &cases, 12)
}

pub fn repositories(lab: &Lab) -> Result<Table> {
    // With the kernel's default limit on descriptors, which a start must not need more than.
    let cases = [
        Case::new(
            "2,000 nested repositories",
            "ulimit -n 4096; cd 2000",
            Size::Any,
        ),
        Case::new(
            "4,000 nested repositories",
            "ulimit -n 4096; cd 4000",
            Size::TwiceTheLast,
        ),
    ];
    measure(lab, REPOSITORIES, &cases, 6)
}

impl Case {
    fn new(label: &'static str, script: &'static str, size: Size) -> Self {
        Self {
            label,
            script,
            size,
        }
    }
}

/// `make` is the Python program that makes the projects.
fn measure(lab: &Lab, make: &str, cases: &[Case], rounds: usize) -> Result<Table> {
    lab.command(["mkdir", TOP]).run().succeeds();
    let make = lab.command(["python3", "-c", make]);
    make.in_directory(TOP).run().succeeds();
    let mut builds = vec![Wrapper::fence()];
    if std::fs::exists(EARLIER_FENCE)? {
        builds.push(Wrapper::fence_at(EARLIER_FENCE));
    }
    let mut commands = Vec::new();
    for case in cases {
        for (number, build) in builds.iter().enumerate() {
            let script = format!(
                "cd {TOP}; export XDG_STATE_HOME={TOP}/state{number}; {}",
                case.script
            );
            commands.push(in_shell(&script, build.around(&["true"])));
        }
    }
    let medians = time_commands(lab, &commands, rounds)?;
    lab.command(["rm", "-rf", TOP]).run().succeeds();

    let mut table = Table::new(HEADER);
    let mut last = f64::NAN;
    for (case, medians) in cases.iter().zip(medians.chunks(builds.len())) {
        let time = medians[0];
        let growth = (case.size == Size::TwiceTheLast).then(|| format!("{:.2} ×", time / last));
        let mut cells = vec![duration(time), growth.unwrap_or_default()];
        if let Some(&earlier) = medians.get(1) {
            cells.extend([duration(earlier), format!("{:.2} ×", time / earlier)]);
        }
        table.row(case.label, cells);
        last = time;
    }
    Ok(table)
}

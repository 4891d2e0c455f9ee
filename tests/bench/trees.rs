//! The start in a project with many entries, or many repositories.

use anyhow::Result;
use fence_lab::Lab;

use crate::contender::{Wrapper, time_commands};
use crate::table::{Table, duration, yes_or_no};

const HEADER: &[&str] = &[
    "`run --files workspace` of `true`",
    "Time",
    "Against an empty project",
    "Target",
    "Met",
];

/// Each directory has nine files, and ten subdirectories down to the fourth level.
const MAKE_TREES: &str = "
import pathlib, shutil, subprocess
for name in 'empty', 'entries', 'repositories':
    pathlib.Path(name).mkdir()
for number in range(18_000):
    directory = pathlib.Path('entries', *(f'dir{digit}' for digit in [number // 1000, *f'{number % 1000:03}']))
    directory.mkdir(parents=True)
for directory in list(pathlib.Path('entries').rglob('*')):
    for number in range(9):
        (directory / f'file{number}.c').touch()
subprocess.run(['git', 'init', '-q', 'template'], check=True)
for number in range(2000):
    shutil.copytree('template', f'repositories/group{number // 50}/repository{number}')
";

pub fn start(lab: &Lab) -> Result<Table> {
    let top = "/home/alice/trees";
    lab.command(["mkdir", top]).run().succeeds();
    lab.command(["python3", "-c", MAKE_TREES])
        .in_directory(top)
        .run()
        .succeeds();
    let in_tree = |tree: &str, script: &str| {
        let shell = [
            "sh",
            "-ec",
            &format!("cd {top}/{tree}; {script}; exec \"$@\""),
            "sh",
        ]
        .map(String::from);
        [&shell[..], &Wrapper::fence().around(&["true"])].concat()
    };
    let commands = [
        in_tree("empty", ":"),
        in_tree("entries", ":"),
        in_tree("repositories", ":"),
        in_tree("entries", "export XDG_STATE_HOME=/home/alice/trees/state$$"),
    ];
    let medians = time_commands(lab, &commands, 20)?;
    lab.command(["rm", "-rf", top]).run().succeeds();

    let mut table = Table::new(HEADER);
    let rows = [
        ("An empty project", None),
        ("200,000 entries", Some(2.0)),
        ("2,000 nested repositories", Some(5.0)),
        ("200,000 entries, the first time", None),
    ];
    for ((label, target), median) in rows.into_iter().zip(&medians) {
        let ratio = median / medians[0];
        let verdict = target.map(|most| [format!("{most} ×"), yes_or_no(ratio <= most)]);
        let cells = [duration(*median), format!("{ratio:.1} ×")];
        table.row(
            label,
            cells.into_iter().chain(verdict.into_iter().flatten()),
        );
    }
    Ok(table)
}

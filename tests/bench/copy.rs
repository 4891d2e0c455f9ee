//! What `--files copy` costs, on ext4, beside the git commands that do the like.

use anyhow::Result;
use fence_lab::servers::Gitea;
use fence_lab::{ALICE, Lab, Who};

use crate::client::Task;
use crate::contender::{Client, Wrapper, in_shell, take_turns, time_commands};
use crate::stage::SCRATCH;
use crate::table::{Table, duration, yes_or_no};
use crate::{job, trees};

const HEADER: &[&str] = &[
    "`--files copy`",
    "Time",
    "Compared with",
    "Its time",
    "Ratio",
    "Target",
    "Met",
];
const DISK: &str = "/srv/ext4";

/// 5,000 tracked files of 8 kB in 250 directories, and 200,000 ignored entries.
const LARGE_PROJECT: &str = "
import random
random.seed(1)
for number in range(5000):
    file = pathlib.Path(f'src/part{number // 200}/module{number // 20}/file{number}.js')
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(''.join(f'exports.v{n} = {random.getrandbits(64)}n;\\n' for n in range(220)))
entries('node_modules', 200_000)
";
const COMMIT: &str = "git init -q; echo node_modules >.gitignore; git add -A
    git -c user.name=test -c user.email=test@example.com -c gc.auto=0 commit -qm all; git gc -q; sync -f .";

pub fn start(lab: &Lab) -> Result<Table> {
    let _disk = Disk::mount(lab);
    make_large_project(lab);
    let copy = in_project("large", Wrapper::fence_in_mode("copy").around(&["echo"]));
    let worktree = in_project("large", words("git worktree add -q --detach ../worktree"));
    let tasks = [
        Task::Start(worktree),
        Task::FirstLine(copy.clone()),
        Task::Start(copy),
    ];
    let tidy = "rm -rf ../worktree; git worktree prune; sync -f .";
    let medians = time_and_tidy(lab, &tasks, in_project("large", shell(tidy)), 10)?;

    let mut table = Table::new(HEADER);
    let git = Baseline {
        name: "`git worktree add`",
        time: medians[0],
        most: 2.0,
    };
    git.add_row(&mut table, "Until the command runs", medians[1]);
    git.add_row(
        &mut table,
        "Until fence has removed the copy and exited",
        medians[2],
    );
    Ok(table)
}

pub fn diff(lab: &Lab) -> Result<Table> {
    let _disk = Disk::mount(lab);
    make_large_project(lab);
    let edit = [
        "sh",
        "-ec",
        "sed -i 100s/exports/changed/ src/*/*/file[1-4][05]00.js src/*/*/file[15]00.js",
    ];
    let run = |command: Vec<String>| lab.command(in_project("large", command)).run().succeeds();
    run(Wrapper::fence_in_mode("copy").around(&edit));
    // The same edits in the project, so that git has as much to report.
    run(Wrapper::none().around(&edit));
    let commands = [words("git status"), words("fence diff")];
    let shown = run(commands[1].clone()).stdout;
    anyhow::ensure!(shown.matches("\n+changed").count() == 10, "{shown}");
    let medians = time_commands(lab, &commands.map(|it| in_project("large", it)), 40)?;

    let mut table = Table::new(HEADER);
    let git = Baseline {
        name: "`git status`",
        time: medians[0],
        most: 3.0,
    };
    git.add_row(&mut table, "`diff` after 10 changed files", medians[1]);
    Ok(table)
}

/// The project has a large ignored directory, so the job writes through an overlay.
pub fn clone_and_install(lab: &Lab, gitea: &Gitea) -> Result<Table> {
    let _disk = Disk::mount(lab);
    make_project(lab, "small", "entries('node_modules', 20_000)");
    let script = format!(
        "{}; cd ..; {}",
        job::publish(lab, gitea, "copied"),
        job::check()
    );
    let tasks = [Wrapper::none(), Wrapper::fence_in_mode("copy")]
        .map(|wrapper| Task::Start(in_project("small", wrapper.around(&["sh", "-ec", &script]))));
    let tidy = "if test -e app; then rm -rf app; else fence discard 2>/dev/null; fi; sync -f .";
    let medians = time_and_tidy(lab, &tasks, in_project("small", shell(tidy)), 8)?;

    let mut table = Table::new(HEADER);
    let unfenced = Baseline {
        name: "no fence",
        time: medians[0],
        most: 1.1,
    };
    unfenced.add_row(&mut table, &job::label(), medians[1]);
    Ok(table)
}

/// The median seconds of each task. `tidy` runs after each, off the clock.
fn time_and_tidy(lab: &Lab, tasks: &[Task], tidy: Vec<String>, rounds: usize) -> Result<Vec<f64>> {
    let mut client = Client::spawn(lab, &Wrapper::none());
    let medians = take_turns(tasks.len(), rounds, |turn| {
        let seconds = client.time(&tasks[turn].clone().times(1))?;
        client.time(&Task::Start(tidy.clone()).times(1))?;
        Ok(seconds)
    });
    client.finish();
    medians
}

fn make_large_project(lab: &Lab) {
    make_project(lab, "large", LARGE_PROJECT);
}

fn make_project(lab: &Lab, name: &str, python: &str) {
    let top = format!("{DISK}/{name}");
    lab.command(["mkdir", &top]).run().succeeds();
    let fill = lab.command(["python3", "-c", &format!("{}\n{python}", trees::ENTRIES)]);
    fill.in_directory(&top).run().succeeds();
    lab.command(shell(COMMIT))
        .in_directory(top)
        .run()
        .succeeds();
}

/// fence's state is on the same disk as the project.
fn in_project(name: &str, command: Vec<String>) -> Vec<String> {
    in_shell(
        &format!("cd {DISK}/{name}; export XDG_STATE_HOME={DISK}/state"),
        command,
    )
}

fn words(line: &str) -> Vec<String> {
    line.split_whitespace().map(Into::into).collect()
}

fn shell(script: &str) -> Vec<String> {
    ["sh", "-ec", script].map(Into::into).into()
}

/// What a row is compared with, and how many times as long it may take.
struct Baseline {
    name: &'static str,
    time: f64,
    most: f64,
}

impl Baseline {
    fn add_row(&self, table: &mut Table, label: &str, time: f64) {
        let ratio = time / self.time;
        let cells = [
            duration(time),
            self.name.into(),
            duration(self.time),
            format!("{ratio:.2} ×"),
            format!("{:.2} ×", self.most),
            yes_or_no(ratio <= self.most),
        ];
        table.row(label, cells);
    }
}

/// A new ext4 filesystem at [`DISK`], in a file on the machine's disk that has no name.
struct Disk<'lab>(&'lab Lab);

impl<'lab> Disk<'lab> {
    fn mount(lab: &'lab Lab) -> Self {
        let script = format!(
            "image={SCRATCH}/ext4-$$; trap 'rm -f $image' EXIT; truncate -s 16G $image
            mkfs.ext4 -q -E root_owner={0}:{0},lazy_itable_init=0,lazy_journal_init=0 $image
            test -e /dev/loop-control || mknod /dev/loop-control c 10 237
            loop=$(losetup --find | cut -d' ' -f1); test -e $loop || mknod $loop b 7 ${{loop#/dev/loop}}
            mkdir -p {DISK}; mount -o loop=$loop $image {DISK}",
            ALICE.uid
        );
        lab.command(shell(&script)).by(Who::Root).run().succeeds();
        Self(lab)
    }
}

impl Drop for Disk<'_> {
    fn drop(&mut self) {
        let _ = self.0.command(["umount", "-d", DISK]).by(Who::Root).run();
    }
}

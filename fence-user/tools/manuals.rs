//! Writes fence's man pages and shell completions below a `share` directory, for `cargo xtask dist`.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap_complete::Shell;

const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "fence"),
    (Shell::Fish, "fish/vendor_completions.d", "fence.fish"),
    (Shell::Zsh, "zsh/vendor-completions", "_fence"),
];

fn main() -> Result<()> {
    let share = std::env::args_os().nth(1).context("name the directory")?;
    let directory = |name| {
        let path = PathBuf::from(&share).join(name);
        fs::create_dir_all(&path).map(|()| path)
    };
    let command = fence_user::command_line_without_help();
    clap_mangen::generate_to(command, directory("man/man1")?)?;
    for (shell, place, name) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut fence_user::command_line(), "fence", &mut script);
        fs::write(directory(place)?.join(name), script)?;
    }
    Ok(())
}

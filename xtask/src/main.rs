//! fence's build, test and release tasks: `cargo xtask VERB`.

mod bench;
mod conda;
mod cross;
mod debian;
mod dist;
mod ebpf;
mod elf;
mod fuzz;
mod lab;
mod lint;
mod qemu;
mod shell;
mod system;
mod target;
mod test;
mod toolchain;
mod tools;
mod vm;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Verb {
    /// Rebuild the kernel programs that fence embeds
    Ebpf(ebpf::Args),
    /// Install what is missing, then run the unit tests and the lab tests
    Test(test::Args),
    /// Run the lab tests with coding agents and other programs from npm, PyPI and conda-forge
    TestTools(test::ToolsArgs),
    /// Run the guard tests on Debian's older kernels and on arm64, under QEMU
    Vm(vm::Args),
    /// Install the package on an emulated Debian 13, and run it with systemd, Docker and Podman
    System(system::Args),
    /// Check the shell, Python, JavaScript, C and Java sources
    Lint,
    /// Measure fence beside no fence and other sandboxes
    Bench(bench::Args),
    /// Build Debian packages, RPMs and tarballs, in target/dist
    Dist(dist::Args),
    /// Fuzz the parsers
    Fuzz(fuzz::Args),
}

fn main() -> anyhow::Result<()> {
    match Verb::parse() {
        Verb::Ebpf(args) => ebpf::build(&args),
        Verb::Test(args) => test::run(&args),
        Verb::TestTools(args) => test::run_with_tools(&args),
        Verb::Vm(args) => vm::run(&args),
        Verb::System(args) => system::run(&args),
        Verb::Lint => lint::run(),
        Verb::Bench(args) => bench::run(&args),
        Verb::Dist(args) => dist::run(&args),
        Verb::Fuzz(args) => fuzz::run(&args),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn every_xtask_command_in_the_manual_parses() {
        let root = shell::workspace();
        let docs = fs::read_dir(root.join("docs")).unwrap();
        let mut pages = Vec::from_iter(docs.map(|entry| entry.unwrap().path()));
        pages.retain(|page| page.extension().is_some_and(|it| it == "md"));
        pages.extend(["README.md", "SECURITY.md", "tests/README.md"].map(|it| root.join(it)));
        let mut count = 0;
        for page in pages {
            let text = fs::read_to_string(&page).unwrap();
            for rest in text.split("cargo xtask ").skip(1) {
                let command = rest.split(['`', '#', '\n']).next().unwrap();
                let words = command.split_whitespace();
                let words = words.filter(|word| *word != "[FILTER]...");
                if let Err(error) = Verb::try_parse_from(["xtask"].into_iter().chain(words)) {
                    panic!("`cargo xtask {command}` in {}: {error}", page.display());
                }
                count += 1;
            }
        }
        assert!(count > 0);
    }
}

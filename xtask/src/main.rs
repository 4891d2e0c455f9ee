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

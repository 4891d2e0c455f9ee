fn main() -> std::process::ExitCode {
    fence_helper::main()
}

fn main() -> std::process::ExitCode {
    fence_user::main()
}

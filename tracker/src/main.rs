fn main() -> std::process::ExitCode {
    tracker::main()
}

use std::process::ExitCode;

#[cfg(any(target_os = "linux", target_os = "macos"))]
fn main() -> ExitCode {
    tracker::main()
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
fn main() -> ExitCode {
    use std::io::{Write, stderr, stdout};

    let first = std::env::args_os().nth(1).unwrap_or_default();
    let (status, text) = unsupported(&first.to_string_lossy(), std::env::consts::OS);
    let _ = match status {
        0 => writeln!(stdout(), "{text}"),
        _ => writeln!(stderr(), "{text}"),
    };
    status.into()
}

/// The exit status and the message on a system whose process table we cannot read. The library is
/// empty there.
#[cfg(any(test, not(any(target_os = "linux", target_os = "macos"))))]
fn unsupported(first_argument: &str, system: &str) -> (u8, String) {
    let limit = format!("tracker: no command works on {system}: it needs Linux or macOS");
    match first_argument {
        "--version" | "-V" => (0, format!("tracker {}", env!("CARGO_PKG_VERSION"))),
        "--help" | "-h" | "help" => (0, limit),
        _ => (3, limit),
    }
}

#[test]
fn elsewhere_a_command_says_that_it_cannot_work_and_exits_3() {
    for (first_argument, expected, text) in [
        ("check", 3, "no command works on freebsd"),
        ("run", 3, "no command works on freebsd"),
        ("", 3, "needs Linux or macOS"),
        ("--help", 0, "needs Linux or macOS"),
        ("--version", 0, env!("CARGO_PKG_VERSION")),
    ] {
        let (status, message) = unsupported(first_argument, "freebsd");
        assert_eq!(status, expected, "{first_argument}");
        assert!(message.contains(text), "{message}");
    }
}

//! What is shown of a command that cannot be started.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStrExt;

use crate::classify::redact::{self, HIDDEN};

/// The whole message for the error of [`super::JobLaunch::spawn`].
pub fn cannot_run(words: &[OsString], error: &io::Error) -> String {
    let program = shown_command(words.get(..1).unwrap_or_default());
    let advice = match words.first().and_then(assigned_name) {
        Some(name) => format!("; to pass a variable, use `env {name}=VALUE command`"),
        None => String::new(),
    };
    format!("cannot run {program}: {error}{advice}")
}

/// The redacted command. Variables in the program's place lose their values, whatever their names.
pub fn shown_command(words: &[OsString]) -> String {
    let names = words.iter().map_while(assigned_name);
    let mut shown: Vec<OsString> = names
        .map(|name| format!("{name}={HIDDEN}").into())
        .collect();
    shown.extend_from_slice(&words[shown.len()..]);
    redact::command_line(&Vec::from_iter(shown.iter().map(|word| word.as_bytes())))
}

/// The name in a word that a shell would take for `NAME=VALUE`.
fn assigned_name(word: &OsString) -> Option<&str> {
    let bytes = word.as_bytes();
    let is_in_name = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    let (name, rest) = bytes.split_at(bytes.iter().position(|byte| !is_in_name(byte))?);
    let is_assignment = rest.starts_with(b"=") && !name.first()?.is_ascii_digit();
    str::from_utf8(name).ok().filter(|_| is_assignment)
}

#[test]
fn no_value_is_shown() {
    let advice = "; to pass a variable, use `env A=VALUE command`";
    let cases: [(&[&str], _, _, _); 5] = [
        (
            &["A=x y", "B=z", "app", "C=d"],
            "A=*** B=*** app C=d",
            "A=***",
            advice,
        ),
        (&["app", "--token", "x"], "app --token ***", "app", ""),
        (&["app --token x"], "app --token ***", "app --token ***", ""),
        (&["./a=b"], "./a=b", "./a=b", ""),
        (&[], "", "", ""),
    ];
    for (words, command, program, advice) in cases {
        let words = Vec::from_iter(words.iter().map(OsString::from));
        assert_eq!(shown_command(&words), command);
        assert_eq!(
            cannot_run(&words, &io::Error::other("no")),
            format!("cannot run {program}: no{advice}")
        );
    }
}

//! The short form of a command line that a tree shows.

use super::invocation::{Invocation, file_name};
use super::redact;

/// The command that a shell wrapper runs. Assistants run each tool command inside one, of the
/// form `sh -c "... eval 'COMMAND' < /dev/null ..."`.
pub fn wrapped_command(invocation: &Invocation, argv: &[impl AsRef<[u8]>]) -> Option<String> {
    if !invocation.is_shell() {
        return None;
    }
    let line = argv
        .iter()
        .map(AsRef::as_ref)
        .collect::<Vec<_>>()
        .join(&b' ');
    let line = String::from_utf8_lossy(&line);
    let (quoted, _) = line.split_once("eval '")?.1.rsplit_once("' < /dev/null")?;
    Some(quoted.replace(r#"'"'"'"#, "'"))
}

/// A wrapper's inner command, or else the line without the directory of its first word.
pub fn label(argv: &[impl AsRef<[u8]>], redacted: bool) -> String {
    let invocation = Invocation::new(argv);
    let show = |argv: &[&[u8]]| {
        if redacted {
            redact::command_line(argv)
        } else {
            redact::unredacted(argv)
        }
    };
    if let Some(command) = wrapped_command(&invocation, argv) {
        return show(&[command.as_bytes()]);
    }
    // Redact first: the directory could be the part of a URL that shows where its password is.
    let line = show(&argv.iter().map(AsRef::as_ref).collect::<Vec<_>>());
    let first = invocation.words().first().map_or("", String::as_str);
    let directory = &first[..first.len() - file_name(first).len()];
    line.strip_prefix(directory)
        .unwrap_or(&line)
        .trim_end()
        .to_owned()
}

/// Commands that a caller knows it started.
#[derive(Debug, Default)]
pub struct KnownCommands(Vec<String>);

impl KnownCommands {
    pub fn new(commands: &[impl AsRef<str>]) -> Self {
        let collapsed = commands.iter().map(|command| collapse(command.as_ref()));
        Self(collapsed.filter(|command| !command.is_empty()).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the text holds one of them, however it is spaced.
    pub fn claim(&self, text: &str) -> bool {
        let text = collapse(text);
        self.0.iter().any(|command| text.contains(command))
    }
}

fn collapse(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::classify::argv_forms;

    #[test]
    fn labels() {
        for (line, expected) in [
            ("/usr/local/bin/cargo test --all", "cargo test --all"),
            ("/bin/cat /etc/hosts", "cat /etc/hosts"),
            ("postgres: checkpointer", "postgres: checkpointer"),
            ("sshd: me@pts/0", "sshd: me@pts/0"),
            (
                "/bin/zsh -c source S && eval 'make -j4' < /dev/null && pwd -P >| F",
                "make -j4",
            ),
            (
                r#"bash -c eval 'echo '"'"'a b'"'"'' < /dev/null"#,
                "echo 'a b'",
            ),
            (
                "sh -c eval 'eval 'a' < /dev/null; b' < /dev/null",
                "eval 'a' < /dev/null; b",
            ),
            (
                "sh -c eval 'TOKEN=x /bin/make' < /dev/null",
                "TOKEN=*** /bin/make",
            ),
            ("/bin/sh -c eval 'make'", "sh -c eval 'make'"),
            ("sh -c eval ' < /dev/null", "sh -c eval ' < /dev/null"),
            ("grep eval 'a' < /dev/null", "grep eval 'a' < /dev/null"),
            ("amqp://me:secret@host", "me:***@host"),
            ("", ""),
        ] {
            for argv in argv_forms(line) {
                assert_eq!(label(&argv, true), expected, "{argv:?}");
            }
        }
        assert_eq!(label(&["/bin/app", "--token=x"], false), "app --token=x");
    }

    #[test]
    fn known_commands_ignore_spacing_and_blanks() {
        let known = KnownCommands::new(&["npm  run\tdev ", " ", ""]);
        assert!(known.claim("cd web &&\nnpm run\n dev"));
        assert!(!known.claim("npm run build"));
        assert!(!known.claim(""));
    }
}

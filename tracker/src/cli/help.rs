//! `--help`: the commands in groups, and examples.

use std::fmt::Write;

use clap::CommandFactory;

use super::Cli;

const GROUPS: [(&str, &[&str]); 5] = [
    (
        "Find",
        &[
            "leaks", "jobs", "ps", "top", "why", "tree", "panes", "events",
        ],
    ),
    ("Stop", &["reap", "check", "history"]),
    ("Start", &["run", "bg"]),
    ("For assistants", &["hook", "mcp"]),
    (
        "Set up and operate",
        &[
            "daemon",
            "status",
            "doctor",
            "metrics",
            "unpin",
            "completions",
            "man",
        ],
    ),
];

/// A command, and what it does.
type Example = (&'static str, &'static str);

const FIRST_EXAMPLES: &[Example] = &[
    ("", "a summary of this host"),
    ("leaks", "what has been left running"),
    ("why --port 3000", "who holds the port"),
    ("reap --port 3000", "free it"),
    ("run -- npm test", "run it, and stop what it leaves"),
    ("help reap", "the options of one command"),
];

/// Each goes to the help of every command that it starts with.
const EXAMPLES: &[Example] = &[
    ("leaks", "the largest first"),
    ("leaks --older-than 1d --sort swap", "old ones, by swap"),
    ("leaks --dir ~/src/app", "those of one project"),
    ("jobs --orphaned", "those that lost their owners"),
    ("jobs --marker ASSISTANT", "assistants' own jobs"),
    ("ps --job 3fa9c2d1 --usage", "a job, with memory and ports"),
    ("ps --dir . --user alice", "what alice runs here"),
    ("top --sort swap", "who fills the swap"),
    ("why 5120", "where the process came from"),
    ("why 4980", "or, if it has ended, who ended it"),
    ("why --port 3000", "who listens there"),
    ("why --file build.lock", "who has the file open"),
    ("tree 5120", "what the process started"),
    ("tree %3", "what runs in a tmux pane"),
    ("tree --job 3fa9c2d1", "the processes of a job"),
    ("panes", "every pane of your tmux server"),
    ("panes --status", "one line, for the status line"),
    ("events --marker BUILD_ID=42", "follow one job"),
    ("reap --port 3000", "show a plan, and free a port"),
    ("reap --under 5120", "stop a leak"),
    (
        "reap --dir ../old-tree --yes",
        "clear a worktree; no prompt",
    ),
    ("reap --job 3fa9c2d1", "stop a job; no prompt"),
    ("reap --orphaned --dry-run", "what a sweep would stop"),
    ("check --marker BUILD_ID=42", "fail if the job still runs"),
    ("check --port 3000", "fail if a reap would stop it"),
    ("history -n 10", "the last ten reaps"),
    ("history --since 7d --by directory", "what leaks most"),
    ("run -- npm test", "stop what the tests leave"),
    ("run --stats -- make -j8", "what the whole build cost"),
    ("run --max-memory 4G -- pytest", "end it if it runs away"),
    ("run --strict -- make check", "fail if anything is left"),
    ("bg start --name web -- npm run dev", "start a server"),
    ("bg adopt --name build --pid 4242", "take a process over"),
    ("bg list --all", "jobs of every project"),
    ("bg output web --follow", "watch its output"),
    ("bg attach repl", "type at it"),
    ("bg write repl '6*7'", "send it a line"),
    ("bg update web --watch error", "get a notice of that"),
    ("bg wait web --for ready", "wait for that line"),
    ("bg notices --follow", "hear when jobs end"),
    ("bg stop web", "stop all of it"),
    ("bg restart web --wait-for-port any", "start it again"),
    ("bg signal web HUP", "have it reload"),
    ("bg clear", "forget finished jobs"),
    ("hook claude", "as Claude Code's SessionEnd hook"),
    ("hook assistant", "as any assistant's"),
    ("mcp", "as the command of an assistant's MCP server"),
    ("daemon --pin-dir /sys/fs/bpf/tracker", "outlast restarts"),
    ("daemon --check --config new.toml", "only check the file"),
    ("status", "whether a daemon runs, and its warnings"),
    ("doctor", "check this host"),
    ("doctor --config new.toml", "and that file"),
    ("metrics", "what /metrics serves"),
    ("unpin --pin-dir /sys/fs/bpf/tracker", "after the last stop"),
    ("completions bash", "for ~/.bashrc to source"),
    ("man ~/.local/share/man/man1", "install them for yourself"),
];

/// The command line, as its help, manual pages and completions show it.
pub fn command() -> clap::Command {
    let command = Cli::command().mut_subcommands(|command| with_own_examples(command, ""));
    let (heading, groups) = (*command.get_styles().get_header(), groups(&command));
    with_examples(command, FIRST_EXAMPLES).help_template(format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{groups}{heading}Options:{heading:#}\n{{options}}{{after-help}}"
    ))
}

/// clap has no headings for commands.
fn groups(command: &clap::Command) -> String {
    let styles = command.get_styles();
    let (heading, literal) = (styles.get_header(), styles.get_literal());
    let mut text = String::new();
    for (title, names) in GROUPS {
        let _ = writeln!(text, "{heading}{title}:{heading:#}");
        for name in names {
            let about = command
                .find_subcommand(name)
                .and_then(clap::Command::get_about);
            let about = about.cloned().unwrap_or_default();
            let _ = writeln!(text, "  {literal}{name:<12}{literal:#} {about}");
        }
        text.push('\n');
    }
    text
}

/// `above` is the words that lead to the command, each with a space after it.
fn with_own_examples(command: clap::Command, above: &str) -> clap::Command {
    let path = format!("{above}{} ", command.get_name());
    let is_own = |(words, _): &Example| format!("{words} ").starts_with(&path);
    let examples = Vec::from_iter(EXAMPLES.iter().copied().filter(is_own));
    let command = command.mut_subcommands(|below| with_own_examples(below, &path));
    with_examples(command, &examples)
}

fn with_examples(command: clap::Command, examples: &[Example]) -> clap::Command {
    let Some(width) = examples.iter().map(|(words, _)| words.len()).max() else {
        return command;
    };
    let heading = command.get_styles().get_header();
    let mut text = format!("{heading}Examples:{heading:#}");
    for (words, purpose) in examples {
        let _ = write!(text, "\n  tracker {words:<width$}  # {purpose}");
    }
    if let Some(rest) = command.get_after_help() {
        let _ = write!(text, "\n\n{rest}");
    }
    command.after_help(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_is_in_one_group() {
        let command = Cli::command();
        let shown = command.get_subcommands().filter(|one| !one.is_hide_set());
        let mut shown = Vec::from_iter(shown.map(clap::Command::get_name));
        let mut grouped = GROUPS.map(|(_, names)| names).concat();
        shown.sort_unstable();
        grouped.sort_unstable();
        assert_eq!(grouped, shown);
    }

    #[test]
    fn every_example_is_accepted() {
        for (words, _) in FIRST_EXAMPLES.iter().chain(EXAMPLES) {
            let line = format!("tracker {}", words.replace("alice", "root"));
            if let Err(error) = command().try_get_matches_from(line.split_whitespace()) {
                assert!(!error.use_stderr(), "{line}: {error}");
            }
        }
    }

    fn shown_commands(command: &clap::Command) -> Vec<&clap::Command> {
        let below = command.get_subcommands().filter(|one| !one.is_hide_set());
        below.flat_map(shown_commands).chain([command]).collect()
    }

    fn after_help(command: &clap::Command) -> String {
        let text = command.get_after_help();
        text.map(ToString::to_string).unwrap_or_default()
    }

    #[test]
    fn every_command_has_an_example_and_describes_its_arguments() {
        for command in shown_commands(&command()) {
            let name = command.get_name();
            assert!(after_help(command).contains("Examples:"), "{name}");
            for argument in command.get_arguments() {
                let needs_none = argument.is_hide_set() || argument.is_trailing_var_arg_set();
                let id = argument.get_id();
                assert!(argument.get_help().is_some() || needs_none, "{name} {id}");
            }
        }
    }

    /// `man` indents by 7, and leaves 2 on the right.
    #[test]
    fn no_example_wraps_in_a_manual_page() {
        for text in shown_commands(&command()).into_iter().map(after_help) {
            for line in text.lines().filter(|line| line.contains(" # ")) {
                assert!(line.len() <= 80 - 9, "{line}");
            }
        }
    }
}

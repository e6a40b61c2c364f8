//! The manual, its pages for `man`, and shell completions.

use std::collections::HashMap;
use std::fs;
use std::process::Command;

use tracker_tests::*;

pub fn tests(suite: &mut Suite) {
    suite.test(every_command_has_a_page);
    suite
        .test(the_manual_names_real_flags)
        .needs([Need::Checkout]);
    suite.test(bash_completes).needs([Need::Program("bash")]);
    suite.test(other_shells_have_scripts);
}

fn every_command_has_a_page() {
    tracker(["man", "man1"]).run().exits(0);
    let page = |name: &str| fs::read_to_string(format!("man1/{name}.1")).expect(name);
    let help = tracker(["--help"]).run().exits(0).stdout;
    let listing = help.lines().skip_while(|line| *line != "Find:");
    let commands: Vec<_> = listing
        .take_while(|line| *line != "Options:")
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .collect();
    assert!(commands.contains(&"doctor"), "{help}");
    for command in commands {
        assert!(page(&format!("tracker-{command}")).contains(".SH SYNOPSIS"));
    }
    assert!(page("tracker").contains("Exit status"));
    assert!(page("tracker-reap").contains(r"\-\-dry\-run"));
    assert!(page("tracker-leaks").contains("Examples"));
    assert!(page("tracker-bg-start").contains(r"\-\-name"));

    write_file("file", "");
    tracker(["man", "file"]).run().exits(3).says("cannot write");
}

/// The lines of the fenced blocks, and the code spans between them.
fn code_in(markdown: &str) -> Vec<&str> {
    let mut code = Vec::new();
    for (position, part) in markdown.split("```").enumerate() {
        match position % 2 {
            0 => code.extend(part.split('`').skip(1).step_by(2)),
            _ => code.extend(part.lines()),
        }
    }
    code
}

/// The subcommand of the first `tracker` in a line of code, and the long flags that it is given.
fn invocation(code: &str) -> Option<(Vec<&str>, Vec<&str>)> {
    let words = code.split_whitespace();
    let words = words.skip_while(|word| !["tracker", "/usr/bin/tracker"].contains(word));
    let is_its_own = |word: &&str| !["--", "|", "||", "&&", "#"].contains(word);
    let words = Vec::from_iter(words.skip(1).take_while(is_its_own));
    let depth = if *words.first()? == "bg" { 2 } else { 1 };
    let is_name = |word: &&str| word.bytes().all(|letter| letter.is_ascii_lowercase());
    let command = Vec::from_iter(words.iter().copied().take(depth).take_while(is_name));
    let flags = Vec::from_iter(words.into_iter().filter(|word| word.starts_with("--")));
    (!command.is_empty()).then_some((command, flags))
}

fn the_manual_names_real_flags() {
    let pages = fs::read_dir(checkout().join("docs")).unwrap();
    let pages = pages.map(|entry| entry.unwrap().path());
    let mut helps = HashMap::new();
    for page in pages.chain([checkout().join("README.md")]) {
        let markdown = fs::read_to_string(&page).unwrap();
        for (command, flags) in code_in(&markdown).into_iter().filter_map(invocation) {
            let name = command.join(" ");
            let help = helps
                .entry(name.clone())
                .or_insert_with(|| tracker(["help"]).args(command).run().exits(0).stdout);
            for flag in flags {
                let mut words = help.split([' ', '\n', ',', ']']);
                let is_known = words.any(|word| word == flag);
                assert!(is_known, "{}: tracker {name} {flag}", page.display());
            }
        }
    }
    assert!(helps.contains_key("bg wait"));
}

fn bash_completes() {
    let script = r#"
        source <(tracker completions bash)
        COMP_WORDS=(tracker "$@") COMP_CWORD=$#
        _tracker tracker "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo "${COMPREPLY[*]}""#;
    for (typed, offered) in [
        ("doc", "doctor"),
        ("reap --dry", "--dry-run"),
        ("daemon --log-format j", "json journald"),
    ] {
        let mut bash = Command::new("bash");
        bash.args(["-c", script, "bash"]).args(typed.split(' '));
        assert_eq!(bash.run().exits(0).stdout.trim(), offered);
    }
}

fn other_shells_have_scripts() {
    for (shell, text) in [("zsh", "#compdef tracker"), ("fish", "complete -c tracker")] {
        let script = tracker(["completions", shell]).run().exits(0).stdout;
        assert!(
            script.contains(text) && script.contains("dry-run"),
            "{shell}"
        );
    }
    tracker(["completions", "csh"]).run().exits(2);
}

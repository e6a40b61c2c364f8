//! The rule of `agents.kind_for_panes`: does an assistant's name appear as a whole word?
//!
//! It is pocketshell's rule, so `vim /src/claude/notes.md` counts. For which program runs, see
//! [`super::assistant`].

/// In the order in which they are tried.
const KINDS: [&str; 5] = ["claude", "codex", "opencode", "grok", "antigravity"];

/// The assistant that `comm`, or else the command line, names.
pub fn kind(comm: &[u8], argv: &[impl AsRef<[u8]>]) -> Option<&'static str> {
    // Arguments are joined by a space, which ends a word, so each can be read alone.
    let in_arguments = || {
        argv.iter()
            .filter_map(|argument| first_kind(argument.as_ref()))
            .min()
    };
    first_kind(comm)
        .or_else(in_arguments)
        .map(|rank| KINDS[rank])
}

fn first_kind(text: &[u8]) -> Option<usize> {
    let text = String::from_utf8_lossy(text).to_lowercase();
    let mut may_start = true;
    let whole_words = text
        .split_inclusive(|c| may_precede(c) || may_follow(c))
        .filter_map(|piece| {
            let starts = std::mem::replace(&mut may_start, piece.ends_with(may_precede));
            starts.then(|| piece.strip_suffix(may_follow).unwrap_or(piece))
        });
    whole_words
        .filter_map(named)
        .filter_map(|kind| KINDS.iter().position(|&known| known == kind))
        .min()
}

fn named(word: &str) -> Option<&str> {
    match word {
        "claude" | "claude-code" | "claudecode" => Some("claude"),
        "codex" | "grok" | "antigravity" => Some(word),
        "agy" => Some("antigravity"),
        _ => is_opencode(word).then_some("opencode"),
    }
}

fn is_opencode(word: &str) -> bool {
    let is_suffix =
        |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let mut rests = ["opencode", "open-code", "open_code"]
        .iter()
        .filter_map(|name| word.strip_prefix(name));
    rests.any(|rest| rest.is_empty() || rest.strip_prefix(['-', '_']).is_some_and(is_suffix))
}

fn may_precede(c: char) -> bool {
    c == '(' || separates(c)
}

fn may_follow(c: char) -> bool {
    matches!(c, ')' | ':') || separates(c)
}

fn separates(c: char) -> bool {
    // Python also counts the four ASCII separators as white space.
    c.is_whitespace()
        || matches!(
            c,
            '/' | '|' | ';' | '&' | '\'' | '"' | '`' | '\x1c'..='\x1f'
        )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(comm: &str, line: &str, expected: Option<&str>) {
        for argv in crate::classify::argv_forms(line) {
            assert_eq!(kind(comm.as_bytes(), &argv), expected, "{comm} {argv:?}");
        }
    }

    #[test]
    fn knows_each_spelling() {
        for (expected, words) in [
            (Some("claude"), "claude CLAUDE claude-code ClaudeCode"),
            (Some("codex"), "codex Codex"),
            (
                Some("opencode"),
                "opencode open-code open_code opencode-tui open_code_2 open-code-X1",
            ),
            (Some("grok"), "grok"),
            (Some("antigravity"), "antigravity agy"),
            (
                None,
                "claude_code claude-code-x opencode- opencode-a-b opencodex open--code ngrok gemini",
            ),
        ] {
            for word in words.split(' ') {
                check(word, "x", expected);
                check("x", word, expected);
            }
        }
    }

    #[test]
    fn a_name_must_be_a_whole_word() {
        for c in (1..128u8)
            .map(char::from)
            .filter(|c| !('\x1c'..='\x1f').contains(c))
        {
            let counts_if =
                |allowed: &str| (c.is_whitespace() || allowed.contains(c)).then_some("codex");
            check("x", &format!("x{c}codex"), counts_if("/|;&('\"`"));
            check("x", &format!("codex{c}x"), counts_if("/|;&):'\"`"));
        }
    }

    #[test]
    fn comm_decides_first_and_then_the_order_of_names() {
        check("codex", "x claude", Some("codex"));
        check("x", "agy grok opencode codex claude", Some("claude"));
        check("x", "agy grok opencode codex", Some("codex"));
        check("x", "agy grok", Some("grok"));
    }

    #[test]
    fn reads_bytes_that_are_not_utf8() {
        assert_eq!(kind(b"\xe2\x82", &[b"\xff/codex"]), Some("codex"));
        assert_eq!(kind(b"codex\xff", &[b""]), None);
    }
}

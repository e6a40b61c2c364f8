//! Hides tokens, passwords and credentials in command lines.
//!
//! One pass over the words of each argument, so the same rules serve separate arguments, a
//! rewritten title and a `sh -c` script. Where the end of a secret is in doubt, more is hidden.

mod secrets;
#[cfg(test)]
mod tests;

use std::ops::Range;

use secrets::{is_any, is_secret_name, is_token, password_flag};

/// What stands in for a secret.
pub const HIDDEN: &str = "***";
/// The most bytes of a command line that are shown. A longer one ends in `…`.
pub const MAX_SHOWN: usize = 4096;

/// Ways to write a quote, longest first. The first three are quotes inside a quoted script.
const QUOTES: &[&str] = &[r#"'"'"'"#, r"'\''", r#"\""#, "\"", "'"];
const AUTH_SCHEMES: &[&str] = &["bearer", "basic", "token", "digest", "negotiate", "apikey"];

/// The arguments joined by spaces, with secrets hidden, cut to [`MAX_SHOWN`].
pub fn command_line(argv: &[impl AsRef<[u8]>]) -> String {
    let mut redactor = Redactor::default();
    let mut is_script = true;
    join(argv, |argument, line| {
        redactor.append(argument, is_script, line);
        is_script =
            argument.starts_with('-') && !argument.starts_with("--") && argument.ends_with('c');
    })
}

/// Like [`command_line`], with nothing hidden.
pub fn unredacted(argv: &[impl AsRef<[u8]>]) -> String {
    join(argv, |argument, line| line.push_str(argument))
}

fn join(argv: &[impl AsRef<[u8]>], mut append: impl FnMut(&str, &mut String)) -> String {
    let mut line = String::new();
    for (position, argument) in argv.iter().enumerate() {
        if position > 0 {
            line.push(' ');
        }
        append(&String::from_utf8_lossy(argument.as_ref()), &mut line);
        // Cut only after redacting: half a URL no longer shows where its password ends.
        if line.len() > MAX_SHOWN {
            line.truncate(line.floor_char_boundary(MAX_SHOWN));
            line.push('…');
            line.shrink_to_fit();
            break;
        }
    }
    line
}

/// What the value after a flag is.
#[derive(Clone, Copy)]
enum Value {
    Secret,
    /// `user:password`.
    Login,
}

/// What one argument tells about the next ones.
#[derive(Default)]
struct Redactor {
    next_argument: Option<Value>,
    password_flag: Option<&'static str>,
}

impl Redactor {
    /// In a script or title a value ends with its word; elsewhere it may fill the argument.
    fn append(&mut self, text: &str, is_script: bool, line: &mut String) {
        let mut found = match self.next_argument.take() {
            Some(value) if !text.starts_with("--") => secret_part(text, 0..text.len(), value),
            _ => None,
        };
        let (mut copied, mut at) = (0, 0);
        loop {
            if let Some(secret) = found.filter(|secret| !secret.is_empty()) {
                line.push_str(&text[copied..secret.start]);
                line.push_str(HIDDEN);
                (copied, at) = (secret.end, secret.end);
            }
            let start = find(text, at, is_word_char);
            if start == text.len() || line.len() + (start - copied) > MAX_SHOWN {
                break;
            }
            at = find(text, start, |c| !is_word_char(c));
            found = self.secret_at(text, start..at, is_script);
        }
        line.push_str(&text[copied..]);
    }

    /// The secret that this word is, or introduces.
    fn secret_at(
        &mut self,
        text: &str,
        span: Range<usize>,
        is_script: bool,
    ) -> Option<Range<usize>> {
        let (before, word, after) = (&text[..span.start], &text[span.clone()], &text[span.end..]);
        let fills_argument = before.is_empty() && !is_script;
        if is_token(word) {
            return Some(span);
        }
        if after.starts_with("://") {
            return url_credentials(text, word, span.end + "://".len());
        }
        if word == "-----BEGIN" {
            return Some(span.start..text.len());
        }
        if let Some(flag) = self.password_flag.filter(|flag| word.starts_with(flag)) {
            self.password_flag = None;
            let start = span.start + flag.len();
            if text[start..].starts_with(|c: char| !c.is_whitespace()) {
                return Some(if fills_argument {
                    start..text.len()
                } else {
                    shell_word(text, start)
                });
            }
            return self.next_value(text, span.end, Value::Secret);
        }
        self.password_flag = password_flag(word).or(self.password_flag);

        let is_login = matches!(word, "-u" | "-U" | "--user" | "--proxy-user");
        if after.is_empty() || after.starts_with(char::is_whitespace) {
            let takes_secret = word == "Bearer" || (word.starts_with('-') && is_secret_name(word));
            let value = if is_login {
                Value::Login
            } else {
                Value::Secret
            };
            return (is_login || takes_secret).then(|| self.next_value(text, span.end, value))?;
        }
        if is_login && after.starts_with('=') {
            return secret_part(text, shell_word(text, span.end + 1), Value::Login);
        }
        assigned_secret(text, span, fills_argument)
    }

    /// The value after the flag that ends at `from`, unless it is the next argument.
    fn next_value(&mut self, text: &str, from: usize, value: Value) -> Option<Range<usize>> {
        let start = find(text, from, |c| !c.is_whitespace());
        if start == text.len() {
            self.next_argument = Some(value);
        }
        let is_flag = text[start..].starts_with("--");
        (!is_flag).then(|| secret_part(text, shell_word(text, start), value))?
    }
}

/// The value in `NAME=value`, `Name: value` or `"name": "value"`, if the name is a secret's.
fn assigned_secret(text: &str, name: Range<usize>, fills_argument: bool) -> Option<Range<usize>> {
    let (before, word) = (&text[..name.start], &text[name.clone()]);
    let closing_quote = quote_at(text, name.end);
    let separator = name.end + closing_quote.map_or(0, str::len);
    let mut start = separator + 1;
    let is_header = text[separator..].starts_with(':');
    if !(is_header || text[separator..].starts_with('=')) || !is_secret_name(word) {
        return None;
    }
    if is_header {
        start = find(text, start, |c| c != ' ');
        // `auth:8080` and `secret:latest` are a host and an image.
        let is_bare = start == separator + 1 && closing_quote.is_none();
        if is_bare && !word.contains('-') && !is_any(word, &["authorization", "cookie"]) {
            return None;
        }
        let scheme_end = find(text, start, |c| c == ' ');
        if scheme_end < text.len() && is_any(&text[start..scheme_end], AUTH_SCHEMES) {
            start = find(text, scheme_end, |c| c != ' ');
        }
    }
    if fills_argument {
        return Some(start..text.len());
    }
    let opening_quote = QUOTES.iter().find(|quote| before.ends_with(**quote));
    let mut value = match opening_quote {
        Some(quote) if closing_quote.is_none() && quote_at(text, start).is_none() => {
            start..closing(text, start, quote)
        }
        _ => shell_word(text, start),
    };
    if before.ends_with(['?', '&']) {
        value.end = find(&text[..value.end], value.start, |c| c == '&');
    }
    Some(value)
}

/// The password in a URL whose authority begins at `start`, or a token in the user's place.
fn url_credentials(text: &str, scheme: &str, start: usize) -> Option<Range<usize>> {
    let url = &text[..find(text, start, char::is_whitespace)];
    let authority = &url[start..find(url, start, |c| matches!(c, '/' | '?' | '#'))];
    let user_info = match authority.rsplit_once('@') {
        Some((user_info, _)) => user_info,
        None => {
            // What follows the colon is no port, so it is a password with a slash in it.
            let (_, port) = authority
                .split_once(':')
                .filter(|_| !authority.starts_with('['))?;
            if port.parse::<u16>().is_ok() {
                return None;
            }
            url[start..].rsplit_once('@')?.0
        }
    };
    let span = start..start + user_info.len();
    secret_part(text, span.clone(), Value::Login)
        .or_else(|| scheme.starts_with("http").then_some(span))
}

fn secret_part(text: &str, span: Range<usize>, value: Value) -> Option<Range<usize>> {
    match value {
        Value::Secret => Some(span),
        Value::Login => {
            let (user, password) = text[span.clone()].split_once(':')?;
            // `--user 1000:1000` is a uid and a gid, and `-u https://host` a URL.
            let is_login = user.parse::<u32>().is_err() && !password.starts_with("//");
            is_login.then(|| span.start + user.len() + 1..span.end)
        }
    }
}

/// The word that begins at `start`, without its quotes or the punctuation that follows it.
fn shell_word(text: &str, start: usize) -> Range<usize> {
    if let Some(quote) = quote_at(text, start) {
        let inside = start + quote.len();
        return inside..closing(text, inside, quote);
    }
    let mut end = find(text, start, char::is_whitespace);
    while text[start..end].ends_with('\\') && text[end..].starts_with(' ') {
        end = find(text, end + 1, char::is_whitespace);
    }
    start..start + text[start..end].trim_end_matches(['\'', '"', ';']).len()
}

fn quote_at(text: &str, at: usize) -> Option<&'static str> {
    QUOTES
        .iter()
        .copied()
        .find(|quote| text[at..].starts_with(quote))
}

/// Where the quotation that holds `from` ends.
fn closing(text: &str, from: usize, quote: &str) -> usize {
    let mut ends = text[from..].match_indices(quote).map(|(at, _)| from + at);
    ends.find(|&at| !text[..at].ends_with('\\'))
        .unwrap_or(text.len())
}

/// The first position from `from` on whose character is wanted, or the end.
fn find(text: &str, from: usize, wanted: impl Fn(char) -> bool) -> usize {
    text[from..].find(wanted).map_or(text.len(), |at| from + at)
}

fn is_word_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.')
}

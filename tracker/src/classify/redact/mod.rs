//! Hides tokens, passwords and credentials in command lines.
//!
//! One pass over the words of each argument, so the same rules serve separate arguments, a
//! rewritten title, a `sh -c` script and JSON. Where the end of a secret is in doubt, more is hidden.

mod addresses;
mod pairs;
mod programs;
mod secrets;
#[cfg(test)]
mod tests;
mod words;

use std::ops::Range;

use addresses::{dsn_password, introduces_oracle, oracle_password, url_credentials};
use pairs::assigned_secret;
use programs::Programs;
use secrets::{is_any, is_secret_name, is_secret_setting, is_token};
use words::{ahead, closing, find, is_word_char, next_word, quote_at, quote_before, shell_word};

/// What stands in for a secret.
pub const HIDDEN: &str = "***";
/// The most bytes of a command line that are shown. A longer one ends in `…`.
pub const MAX_SHOWN: usize = 4096;

/// Words after which a name and its value are separate words, and how many may come between.
const SETTERS: &[&str] = &["set", "config", "setenv", "redis-cli", "valkey-cli"];
const SETTER_REACH: u8 = 4;
/// After a secret's name these introduce it, as in `{"name": "API_KEY", "value": "..."}`.
const VALUE_NAMES: &[&str] = &["value", "--value", "ParameterValue"];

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

/// What the value after a flag or name is.
#[derive(Clone, Copy)]
enum Value {
    Secret,
    /// A name, this separator and a secret. Without the separator it is harmless.
    After(char),
    /// `user:password`, or else a secret.
    LoginOrToken,
    /// `user:password`, unless it looks like something else.
    MaybeLogin,
    /// A secret if it looks like neither a word nor a path.
    MaybeSecret,
    /// Text for the other rules.
    Plain,
}

/// A run of word characters in an argument.
struct Word<'a> {
    text: &'a str,
    span: Range<usize>,
    /// In a script or title a value ends with its word; elsewhere it may fill the argument.
    is_script: bool,
}

impl Word<'_> {
    fn as_str(&self) -> &str {
        &self.text[self.span.clone()]
    }

    fn before(&self) -> &str {
        &self.text[..self.span.start]
    }

    fn after(&self) -> &str {
        &self.text[self.span.end..]
    }

    fn fills_argument(&self) -> bool {
        self.span.start == 0 && !self.is_script
    }
}

/// What the words so far tell about the next ones.
#[derive(Default)]
struct Redactor {
    next_argument: Option<Value>,
    programs: Programs,
    /// This is a script in which nothing has been quoted yet, so an operator is the shell's.
    is_unquoted: bool,
    oracle_login: bool,
    /// After the word `bg`, `--env` is ours, and any of its values may be a secret.
    is_background_job: bool,
    /// For how many more words a setter holds.
    setting: u8,
    follows_secret_name: bool,
}

impl Redactor {
    fn append(&mut self, text: &str, is_script: bool, line: &mut String) {
        let next = self.next_argument.take();
        let mut found = next
            .filter(|_| !text.starts_with("--"))
            .and_then(|value| value.secret(text, 0, || 0..text.len()));
        let (mut copied, mut at) = (0, 0);
        self.is_unquoted = is_script && self.programs.is_empty();
        loop {
            // An empty secret only says where to go on.
            if let Some(secret) = found {
                if !secret.is_empty() {
                    line.push_str(&text[copied..secret.start]);
                    line.push_str(HIDDEN);
                    copied = secret.end;
                }
                at = secret.end;
            }
            let start = find(text, at, is_word_char);
            if start == text.len() || line.len() + (start - copied) > MAX_SHOWN {
                break;
            }
            self.pass(&text[at..start]);
            at = find(text, start, |c| !is_word_char(c));
            found = self.secret_at(&Word {
                text,
                span: start..at,
                is_script,
            });
        }
        line.push_str(&text[copied..]);
    }

    /// Notes whether the text between two words ends a command.
    fn pass(&mut self, gap: &str) {
        self.is_unquoted &= !gap.contains(['"', '\'', '(', '`']);
        if self.is_unquoted && [" && ", " || ", " | "].iter().any(|end| gap.contains(end)) {
            self.programs = Programs::default();
        }
        if gap.contains([';', '|', '&']) {
            self.setting = 0;
        }
    }

    /// The secret that this word is, or introduces.
    fn secret_at(&mut self, word: &Word) -> Option<Range<usize>> {
        let (text, name, after, end) = (word.text, word.as_str(), word.after(), word.span.end);
        let is_setting = is_secret_setting(name);
        let names_value = std::mem::replace(&mut self.follows_secret_name, is_setting)
            && is_any(name, VALUE_NAMES);
        if is_token(name) {
            return Some(word.span.clone());
        }
        if after.starts_with("://") {
            return url_credentials(text, name, end + "://".len());
        }
        if name == "-----BEGIN" {
            return Some(word.span.start..text.len());
        }
        match self.programs.flag(&text[word.span.start..]) {
            // `-db-password X` is a long flag, although `-d` is curl's.
            Some((_, Value::After(_) | Value::Plain))
                if is_secret_name(name) && next_word(text, end).is_some() => {}
            Some((length, value)) => {
                let secret = self.flag_value(word, word.span.start + length, value);
                return secret.or_else(|| assigned_secret(word, false));
            }
            None => self.programs.note(name),
        }
        if let Some(password) = self.address_password(word) {
            return Some(password);
        }
        self.is_background_job |= name == "bg";
        let sets_variable = self.is_background_job && name == "--env";
        if sets_variable && after.starts_with('=') {
            return joined_value(word, end + 1, Value::After('='));
        }
        let is_login = matches!(name, "-u" | "-U" | "--user" | "--proxy-user");
        if is_login && after.starts_with('=') {
            return joined_value(word, end + 1, Value::MaybeLogin);
        }
        if let Some(secret) = assigned_secret(word, names_value) {
            self.follows_secret_name = false;
            return Some(secret);
        }

        let next = next_word(text, end)?;
        let is_flag = name.starts_with('-');
        let follows_setter = self.setting > 0;
        self.setting = match is_any(name, SETTERS) {
            true => SETTER_REACH,
            false => self.setting.saturating_sub(u8::from(!is_flag)),
        };
        let value = if is_login {
            Value::MaybeLogin
        } else if sets_variable {
            Value::After('=')
        } else if names_value || name == "Bearer" || (is_flag && is_secret_name(name)) {
            Value::Secret
        } else if is_setting && follows_setter {
            self.setting = 0;
            Value::Secret
        } else if is_setting && (name.contains('_') || is_any(name, &["password"])) {
            Value::MaybeSecret
        } else {
            return None;
        };
        self.next_value(text, next, value)
    }

    /// The password in the address of a database, if this word is its user.
    fn address_password(&mut self, word: &Word) -> Option<Range<usize>> {
        self.oracle_login |= introduces_oracle(word.before(), word.as_str());
        let start = word.span.end + 1;
        match word.after().chars().next()? {
            ':' if !self.oracle_login => dsn_password(word.text, start, word.fills_argument()),
            '/' if self.oracle_login => {
                oracle_password(word.text, start).inspect(|_| self.oracle_login = false)
            }
            _ => None,
        }
    }

    /// The value of a short flag that ends at `end`, whether joined to it or not.
    fn flag_value(&mut self, flag: &Word, end: usize, value: Value) -> Option<Range<usize>> {
        // The quote in `-p' x'` opens a value, and the one in `'-p' x` does not.
        let quote = quote_at(flag.text, end);
        let opens_quote = quote.is_some() && quote != quote_before(flag.text, flag.span.start);
        match next_word(flag.text, end).filter(|_| !opens_quote) {
            Some(next) => self.next_value(flag.text, next, value),
            None if matches!(value, Value::Plain) => Some(end..end),
            None => joined_value(flag, end, value),
        }
    }

    /// The value that begins at `start`, unless it is the next argument.
    fn next_value(&mut self, text: &str, start: usize, value: Value) -> Option<Range<usize>> {
        if start == text.len() {
            self.next_argument = Some(value);
        }
        let inside = start + quote_at(text, start).map_or(0, str::len);
        let is_operator = text[start..].starts_with(['|', '&']);
        (!is_operator && !text[inside..].starts_with("--"))
            .then(|| value.secret(text, inside, || shell_word(text, start)))?
    }
}

/// The value that begins at `start`, in the same shell word as its flag.
fn joined_value(flag: &Word, start: usize, value: Value) -> Option<Range<usize>> {
    let (text, quote) = (flag.text, quote_at(flag.text, start));
    let extent = || match quote_before(text, flag.span.start) {
        _ if flag.fills_argument() => start..text.len(),
        Some(outer) if quote.is_none() => start..closing(text, start, outer),
        _ => shell_word(text, start),
    };
    value.secret(text, start + quote.map_or(0, str::len), extent)
}

impl Value {
    /// The secret part of the value that begins at `start`. Its `extent` can take long to find, so
    /// it is asked for only if something will be hidden.
    fn secret(
        self,
        text: &str,
        start: usize,
        extent: impl FnOnce() -> Range<usize>,
    ) -> Option<Range<usize>> {
        let near = ahead(text, start);
        let is_quoted = quote_before(text, start).is_some();
        let ends_word = |c: char| matches!(c, '"' | '\'') || (c.is_whitespace() && !is_quoted);
        let word = match start {
            0 => near,
            _ => &near[..find(near, 0, ends_word)],
        };
        let name = match self {
            Self::Plain => return None,
            Self::Secret => return Some(extent()),
            Self::MaybeSecret => return looks_random(word).then(extent),
            Self::After(separator) => word.split_once(separator)?.0,
            Self::LoginOrToken => match word.split_once(':') {
                Some((user, _)) => user,
                None => return Some(extent()),
            },
            Self::MaybeLogin => {
                // `--user 1000:1000` is a uid and a gid, and `-u https://host` a URL.
                let (user, password) = word.split_once(':')?;
                let is_id = |text: &str| text.parse::<u32>().is_ok();
                (!is_id(user) && !password.starts_with("//")).then_some(user)?
            }
        };
        let (secret, value) = (start + name.len() + 1, extent());
        let quoted = quote_at(text, secret).filter(|_| value.start == start && value.end > secret);
        Some(match quoted.map(|_| shell_word(text, secret)) {
            Some(inside) if inside.end >= value.end => inside,
            Some(_) => secret..value.end,
            // With no password, the name is an API key.
            None if value.end <= secret => value.start..value.end.min(secret - 1),
            None => secret..value.end,
        })
    }
}

fn looks_random(word: &str) -> bool {
    word.len() >= 6
        && word.contains(|c: char| c.is_ascii_digit())
        && word.contains(|c: char| c.is_ascii_alphabetic())
        && !word.starts_with(['/', '-'])
        && !word.contains(['.', ':', ' '])
        && !word.trim_end_matches('=').contains('=')
}

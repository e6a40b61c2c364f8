//! Finds the lines of a job's output that match patterns, for watches, waits and filters.
//!
//! Output can arrive at gigabytes a second and rarely matches. So vectorised searches look
//! for text that each pattern needs, and only the lines that hold some meet the regexes.

use anyhow::{Result, ensure};
use memchr::{memchr, memrchr};
use regex_automata::meta::Regex;
use regex_automata::util::prefilter::Prefilter;
use regex_automata::{Input, MatchKind, PatternSet};
use regex_syntax::hir::literal::Extractor;
use regex_syntax::hir::{Hir, HirKind};

use super::lines::Block;
use super::{Refused, text};

const LONGEST_PATTERN: usize = 500;
const LARGEST_COMPILED_PATTERN: usize = 1 << 20;
/// The most that one vectorised search takes.
const NEEDLES_A_SEARCH: usize = 64;
/// How much of a matching line is quoted, in bytes.
const EXCERPT: usize = 400;

pub struct Pattern {
    hir: Hir,
    /// Every match holds one of these. `None` if the pattern needs no particular text.
    needles: Option<Vec<Vec<u8>>>,
}

impl Pattern {
    pub fn new(pattern: &str, is_regex: bool) -> Result<Self> {
        let length = pattern.chars().count();
        ensure!(length > 0, Refused::new("the pattern is empty"));
        ensure!(
            length <= LONGEST_PATTERN,
            Refused::new(format!(
                "a pattern has at most {LONGEST_PATTERN} characters, not {length}"
            ))
        );
        ensure!(
            !pattern.contains(['\n', '\r']),
            Refused::new("a pattern matches within one line, so it cannot hold a line break")
        );
        let hir = if is_regex {
            parse(pattern)?
        } else {
            Hir::literal(pattern.as_bytes())
        };
        Ok(Self {
            needles: needles(&hir),
            hir,
        })
    }
}

fn parse(pattern: &str) -> Result<Hir, Refused> {
    let bad = |why: &dyn std::fmt::Display| Refused::new(format!("bad regex `{pattern}`: {why}"));
    let mut parser = regex_syntax::ParserBuilder::new().utf8(false).build();
    let hir = parser.parse(pattern).map_err(|error| match &error {
        regex_syntax::Error::Parse(error) => bad(error.kind()),
        regex_syntax::Error::Translate(error) => bad(error.kind()),
        other => bad(other),
    })?;
    compile(&[&hir])
        .ok_or_else(|| bad(&"it is too large once compiled; lower its repeat counts"))?;
    Ok(hir)
}

fn compile(hirs: &[&Hir]) -> Option<Regex> {
    let config = Regex::config()
        .match_kind(MatchKind::All)
        .utf8_empty(false)
        .which_captures(regex_automata::nfa::thompson::WhichCaptures::Implicit)
        .nfa_size_limit(Some(LARGEST_COMPILED_PATTERN * hirs.len().max(1)));
    Regex::builder()
        .configure(config)
        .build_many_from_hir(hirs)
        .ok()
}

/// The most telling text that a match must hold: `ms elapsed` for `\d+ms elapsed`.
fn needles(hir: &Hir) -> Option<Vec<Vec<u8>>> {
    let parts = match hir.kind() {
        HirKind::Capture(group) => return needles(&group.sub),
        HirKind::Concat(parts) => parts.as_slice(),
        _ => std::slice::from_ref(hir),
    };
    let mut extractor = Extractor::new();
    extractor.limit_total(16).limit_class(4);
    let (_, best) = (0..parts.len())
        .map(|start| extractor.extract(&Hir::concat(parts[start..].to_vec())))
        .filter_map(|found| {
            let shortest = found.min_literal_len().filter(|&length| length > 0)?;
            Some(((shortest.min(8), std::cmp::Reverse(found.len())), found))
        })
        .max_by_key(|(score, _)| *score)?;
    Some(
        best.literals()?
            .iter()
            .map(|needle| needle.as_bytes().to_vec())
            .collect(),
    )
}

/// A vectorised search compares as many bytes as its shortest needle has, up to four. Short
/// needles get passes of their own, or they would bring false alarms for all the others.
fn searchers(mut needles: Vec<Vec<u8>>) -> Option<Vec<Prefilter>> {
    let compared = |needle: &Vec<u8>| needle.len().min(4);
    needles.sort_by_key(compared);
    (needles.chunk_by(|a, b| compared(a) == compared(b)))
        .flat_map(|alike| alike.chunks(NEEDLES_A_SEARCH))
        .map(|group| Prefilter::new(MatchKind::LeftmostFirst, group))
        .collect()
}

pub struct Hit {
    /// Its position among the patterns given to [`Matcher::new`].
    pub pattern: usize,
    /// The line, or the part of a long one around the match.
    pub line: String,
}

pub struct Matcher {
    regex: Regex,
    /// `None` if some pattern has no needles, so that every line is a candidate.
    searchers: Option<Vec<Prefilter>>,
    scratch: Vec<u8>,
}

impl Matcher {
    pub fn new(patterns: &[&Pattern]) -> Result<Self> {
        let hirs: Vec<_> = patterns.iter().map(|pattern| &pattern.hir).collect();
        let needles: Option<Vec<_>> = patterns.iter().map(|p| p.needles.clone()).collect();
        Ok(Self {
            regex: compile(&hirs)
                .ok_or_else(|| Refused::new("the patterns are too large together"))?,
            searchers: needles.and_then(|all| searchers(all.concat())),
            scratch: Vec::new(),
        })
    }

    pub fn single(pattern: &str, is_regex: bool) -> Result<Self> {
        Self::new(&[&Pattern::new(pattern, is_regex)?])
    }

    pub fn optional(pattern: Option<&str>, is_regex: bool) -> Result<Option<Self>> {
        pattern
            .map(|pattern| Self::single(pattern, is_regex))
            .transpose()
    }

    /// The first line of `block` that each pattern matches, once escapes are removed.
    pub fn search(&mut self, block: Block) -> Vec<Hit> {
        let text = text::plain(block.bytes, &mut self.scratch);
        let mut hits: Vec<Hit> = Vec::new();
        let find = |searcher: &Prefilter, from| {
            Some(searcher.find(text, (from..text.len()).into())?.start)
        };
        let mut next: Vec<_> = self
            .searchers
            .iter()
            .flatten()
            .map(|searcher| find(searcher, 0))
            .collect();
        let mut from = 0;
        while from <= text.len() && hits.len() < self.regex.pattern_len() {
            for (searcher, next) in self.searchers.iter().flatten().zip(&mut next) {
                if next.is_some_and(|at| at < from) {
                    *next = find(searcher, from);
                }
            }
            let candidate = match (&self.searchers, next.iter().flatten().min()) {
                (None, _) => from,
                (Some(_), Some(&at)) => at,
                (Some(_), None) => break,
            };
            let start = memrchr(b'\n', &text[from..candidate]).map_or(from, |at| from + at + 1);
            let end = memchr(b'\n', &text[candidate..]).map_or(text.len(), |at| candidate + at);
            from = end + 1;

            // Leaving out the byte at a cut keeps `^` and `$` from matching there.
            let line = &text[start..end];
            let first = usize::from(block.cut_start && start == 0).min(line.len());
            let last = line
                .len()
                .saturating_sub(usize::from(block.cut_end && end == text.len()));
            let input = Input::new(line).span(first..last.max(first));
            if !self.regex.is_match(input.clone()) {
                continue;
            }
            let mut matched = PatternSet::new(self.regex.pattern_len());
            self.regex.which_overlapping_matches(&input, &mut matched);
            for pattern in matched.iter().map(|id| id.as_usize()) {
                if hits.iter().all(|hit| hit.pattern != pattern) {
                    let at = self.regex.search_half(&input.clone().earliest(true));
                    let line = excerpt(line, at.map_or(0, |found| found.offset()));
                    hits.push(Hit { pattern, line });
                }
            }
        }
        hits
    }
}

fn excerpt(line: &[u8], around: usize) -> String {
    let start = around
        .saturating_sub(EXCERPT / 2)
        .min(line.len().saturating_sub(EXCERPT));
    let end = line.len().min(start + EXCERPT);
    let dots = |cut| if cut { "…" } else { "" };
    let shown = text::shown(text::whole_characters(line, start..end));
    format!("{}{shown}{}", dots(start > 0), dots(end < line.len()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::lines::{LONGEST_LINE, Lines};
    use super::*;
    use crate::background::same_cases_each_run;

    fn first_hit(regex: &str, output: &[u8]) -> Option<String> {
        let mut matcher = Matcher::single(regex, true).unwrap();
        let (mut lines, mut hits) = (Lines::for_matching(), Vec::new());
        for chunk in output.chunks(1000) {
            lines.push(chunk, |block| hits.extend(matcher.search(block)));
        }
        hits.into_iter().next().map(|hit| hit.line)
    }

    #[test]
    fn matches_lines_as_they_are_shown() {
        for (regex, output, expected) in [
            (
                r"ready in \d+ ms",
                "x\nready in \x1b[1m3\x1b[22m ms\n",
                Some("ready in 3 ms"),
            ),
            ("^done$", "undone\ndone\r\n", Some("done")),
            ("^50%", "10%\r50%\r90%\n", Some("50%")),
            (r"a\s+b", "x\na\nb\ny\n", None),
            ("^$", "a\n\nb\n", Some("")),
            ("(?i)größe", "GRÖßE\n", Some("GRÖßE")),
        ] {
            assert_eq!(
                first_hit(regex, output.as_bytes()).as_deref(),
                expected,
                "{regex}"
            );
        }
    }

    #[test]
    fn a_long_line_hides_no_match_and_invents_no_anchor() {
        for before in (LONGEST_LINE..LONGEST_LINE + 1000).step_by(3) {
            let line = format!("a{}NEEDLE{}z\n", "x".repeat(before), "x".repeat(1000));
            let hit = first_hit("NEEDLE", line.as_bytes()).unwrap();
            assert!(hit.contains("NEEDLE") && hit.len() < 2 * EXCERPT);
        }
        let line = format!("a{}z\n", "x".repeat(3 * LONGEST_LINE));
        assert_eq!(first_hit("^x|x$", line.as_bytes()), None);
    }

    #[test]
    fn refuses_bad_patterns_by_cause() {
        assert!(Pattern::new(&"é".repeat(500), false).is_ok());
        for (regex, cause) in [
            ("", "empty"),
            ("a\nb", "line break"),
            ("(", "unclosed group"),
            (r"\w{900}", "too large"),
            (&"é".repeat(501), "at most 500"),
        ] {
            let error = Pattern::new(regex, true).err().unwrap().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    proptest! {
        #![proptest_config(same_cases_each_run())]

        #[test]
        fn agrees_with_each_regex_on_each_line(
            regexes in prop::collection::vec(r"\^?((a|b|ab|c|\.|\[ab\]|\(a\|bc\))[*+?]?){1,4}\$?", 1..4),
            output in "[abc\n]{0,30}",
        ) {
            let patterns: Vec<_> = regexes.iter().map(|r| Pattern::new(r, true).unwrap()).collect();
            let mut matcher = Matcher::new(&patterns.iter().collect::<Vec<_>>()).unwrap();
            let hits = matcher.search(Block::whole(output.as_bytes()));
            for (index, regex) in regexes.iter().enumerate() {
                let oracle = regex::Regex::new(regex).unwrap();
                let found = hits.iter().find(|hit| hit.pattern == index).map(|hit| &*hit.line);
                prop_assert_eq!(found, output.split('\n').find(|line| oracle.is_match(line)));
            }
        }
    }
}

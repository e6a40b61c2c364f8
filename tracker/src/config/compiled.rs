//! The configured markers, compiled into the rules that probes and scanner share.

use std::sync::Arc;

use anyhow::{Context, Result};
use bytemuck::Zeroable;
use foldhash::HashMap;

use crate::config::{ASSISTANT_MARKER, Config, KEEP_VARIABLE, Marker, OnChange, Owner};
use tracker_common::{
    HEAD_BYTES, Head, MAX_MARKERS, MAX_PATTERNS, MarkId, Pattern, Rules, Secret, Value, marker_tag,
    role, word_at,
};

/// `TRACKER_KEEP` takes one more.
pub const MAX_CONFIGURED_PATTERNS: usize = MAX_PATTERNS - 1;

pub struct Markers {
    pub rules: Box<Rules>,
    by_tag: HashMap<u32, (Arc<str>, Marker)>,
}

impl Markers {
    pub fn new(markers: &[Marker], secret: Secret) -> Result<Self> {
        let mut rules = Box::new(Rules::zeroed());
        rules.secret = secret;
        add_rules(&mut rules, markers).with_context(|| {
            format!("more than {MAX_MARKERS} markers, or {MAX_CONFIGURED_PATTERNS} markers and keep entries together")
        })?;
        let mut by_tag = HashMap::default();
        for marker @ Marker { name, .. } in markers {
            let entry = (Arc::<str>::from(&**name), marker.clone());
            if let Some((other, _)) = by_tag.insert(marker_tag(name.as_bytes()), entry) {
                anyhow::bail!("the markers {other} and {name} have the same hash: rename one");
            }
        }
        Ok(Self { rules, by_tag })
    }

    /// With the variables that name tests. Markers come first if there is no room for all.
    pub fn of(config: &Config, secret: Secret) -> Result<Self> {
        let mut markers = Self::new(&config.markers, secret)?;
        for (name, position) in config.test_variables.iter().zip(0..) {
            (markers.rules).add_pattern(format!("{name}=").as_bytes(), role::LABEL, position);
        }
        Ok(markers)
    }

    /// `None` for a mark whose marker is no longer configured.
    pub fn name(&self, mark: MarkId) -> Option<&Arc<str>> {
        self.by_tag.get(&mark.marker).map(|(name, _)| name)
    }

    pub fn is_named(&self, mark: MarkId, name: &str) -> bool {
        self.name(mark).is_some_and(|own| **own == *name)
    }

    pub fn marker(&self, mark: MarkId) -> Option<&Marker> {
        self.by_tag.get(&mark.marker).map(|(_, marker)| marker)
    }

    #[cfg(target_os = "linux")]
    pub fn tags(&self) -> impl Iterator<Item = u32> {
        self.by_tag.keys().copied()
    }

    /// Whether a change of the marker with this tag releases a process.
    #[cfg(target_os = "linux")]
    pub fn releases(&self, tag: u32) -> bool {
        let mut markers = self.rules.markers.iter();
        markers.any(|marker| marker.tag == tag && marker.releases != 0)
    }

    /// The mark that `uid` would bring in with this entry, if `name` is a marker.
    pub fn mark(&self, name: &str, value: &[u8], uid: u32) -> Option<MarkId> {
        let marker = marker_tag(name.as_bytes());
        (self.by_tag.get(&marker)).filter(|(known, _)| **known == *name)?;
        let digest = Value::zeroed().read(&padded(value), &self.rules.secret, marker);
        Some(MarkId {
            digest,
            uid,
            marker,
        })
    }

    /// For the entries that [`Self::select`] gives.
    #[cfg(target_os = "linux")]
    pub fn is_keep_entry(&self, entry: &[u8]) -> bool {
        (self.matching(entry)).any(|it| matches!(it.role, role::KEEP | role::MARKER_KEEP))
    }

    /// The variable's position and its value, if the entry names a test.
    pub fn label<'a>(&self, entry: &'a [u8]) -> Option<(u32, &'a [u8])> {
        let pattern = self.matching(entry).find(|it| it.role == role::LABEL)?;
        Some((pattern.marker.into(), entry.get(pattern.len as usize..)?))
    }

    fn matching(&self, entry: &[u8]) -> impl Iterator<Item = &Pattern> + use<'_> {
        let head: Head = padded(entry);
        let patterns = self.rules.patterns[..self.rules.pattern_count as usize].iter();
        patterns.filter(move |pattern| pattern.matches(&head))
    }

    /// The entries of a NUL-separated environment that the rules act on, each cut to its head.
    pub fn select(&self, environment: &[u8]) -> Vec<Vec<u8>> {
        let mut start = 0;
        memchr::memchr_iter(0, environment)
            .chain([environment.len()])
            .map(|end| &environment[std::mem::replace(&mut start, end + 1)..end])
            .filter(|entry| self.rules.may_match(word_at(&padded::<8>(entry), 0)))
            .filter(|entry| self.matching(entry).next().is_some())
            .map(|entry| entry[..entry.len().min(HEAD_BYTES)].to_vec())
            .take(MAX_SELECTED)
            .collect()
    }
}

/// Only an environment that repeats names gets anywhere near this.
const MAX_SELECTED: usize = 16_384;

/// The start of `text`, followed by NULs if there is room.
pub fn padded<const BYTES: usize>(text: &[u8]) -> [u8; BYTES] {
    let (mut bytes, len) = ([0; BYTES], text.len().min(BYTES));
    bytes[..len].copy_from_slice(&text[..len]);
    bytes
}

fn add_rules(rules: &mut Rules, markers: &[Marker]) -> Option<()> {
    rules.add_pattern(format!("{KEEP_VARIABLE}=").as_bytes(), role::KEEP, 0)?;
    for marker in markers {
        let index = rules.add_marker(tracker_common::Marker {
            tag: marker_tag(marker.name.as_bytes()),
            releases: u16::from(marker.on_change == OnChange::Release),
            launcher_owns: u16::from(marker.owner == Owner::Launcher),
        })?;
        if marker.name != ASSISTANT_MARKER {
            rules.add_pattern(format!("{}=", marker.name).as_bytes(), role::MARKER, index)?;
        }
        for entry in &marker.keep {
            rules.add_pattern(format!("{entry}\0").as_bytes(), role::MARKER_KEEP, index)?;
        }
    }
    Some(())
}

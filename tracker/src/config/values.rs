//! Values that check themselves, for the configuration, the command line and requests alike.

use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::KEEP_VARIABLE;
use tracker_common::{MAX_NAME_BYTES, MAX_PATTERN_BYTES};

/// Far below where adding one to a clock could overflow.
const MAX_DURATION: Duration = Duration::from_secs(10 * 365 * 86_400);
const MIN_SIZE: u64 = 1 << 20;

/// `500ms`, `1.5s`, `2h 30m`; a bare number counts seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let duration = match text.trim().parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text.trim()).ok(),
    };
    let duration =
        duration.ok_or_else(|| format!("{text:?} is not a duration such as 500ms, 5s or 2h"))?;
    if duration > MAX_DURATION {
        Err("a duration is at most ten years".into())
    } else {
        Ok(duration)
    }
}

/// `512M`, `1.5G`, `2GiB`. Each unit is a power of 1024, as in the tables.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let units = parse_size::Config::new().with_binary();
    match units.parse_size(text.trim()) {
        Ok(bytes) if bytes >= MIN_SIZE => Ok(bytes),
        Ok(_) => Err(format!(
            "{text:?} is under 1M, which no job can keep to: give a unit, as in 512M or 2G"
        )),
        Err(_) => Err(format!("{text:?} is not a size such as 512M or 2G")),
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Size(pub u64);

impl TryFrom<String> for Size {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        parse_size(&text).map(Self)
    }
}

/// The file asks for a unit, since nobody could tell what `delay = 30` means.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Span(pub Duration);

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.trim().parse::<f64>() {
            Ok(number) if number != 0.0 => Err(format!("{text:?} needs a unit, such as s, m or h")),
            _ => parse_duration(&text).map(Self),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(try_from = "String")]
pub struct MarkerName(String);

impl TryFrom<String> for MarkerName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        check_variable_name(&name, "a marker")?;
        match name == KEEP_VARIABLE {
            true => Err(format!("{KEEP_VARIABLE} cannot be a marker")),
            false => Ok(Self(name)),
        }
    }
}

pub fn check_variable_name(name: &str, what: &str) -> Result<(), String> {
    let is_bad = |&letter: &char| letter == '=' || !letter.is_ascii_graphic();
    if name.is_empty() {
        Err(format!("{what}'s name cannot be empty"))
    } else if name.len() > MAX_NAME_BYTES {
        Err(format!("{what}'s name has at most {MAX_NAME_BYTES} bytes"))
    } else if let Some(bad) = name.chars().find(is_bad) {
        Err(format!("{what}'s name cannot hold {bad:?}"))
    } else {
        Ok(())
    }
}

impl FromStr for MarkerName {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        name.to_owned().try_into()
    }
}

impl std::ops::Deref for MarkerName {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct KeepEntry(pub String);

impl TryFrom<String> for KeepEntry {
    type Error = String;

    fn try_from(entry: String) -> Result<Self, String> {
        let name = entry.split_once('=').map(|(name, _)| name);
        if name
            .is_none_or(|name| name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_graphic()))
            || entry.contains('\0')
        {
            Err("a keep entry is NAME=VALUE, with no space in the name".into())
        } else if entry.len() >= MAX_PATTERN_BYTES {
            Err(format!(
                "a keep entry has at most {} bytes",
                MAX_PATTERN_BYTES - 1
            ))
        } else {
            Ok(Self(entry))
        }
    }
}

/// A number from `MIN` to `MAX`.
#[derive(Deserialize)]
#[serde(try_from = "i64")]
pub struct Within<const MIN: u32, const MAX: u32>(pub u32);

impl<const MIN: u32, const MAX: u32> TryFrom<i64> for Within<MIN, MAX> {
    type Error = String;

    fn try_from(number: i64) -> Result<Self, String> {
        let number = u32::try_from(number)
            .ok()
            .filter(|number| (MIN..=MAX).contains(number));
        number
            .map(Self)
            .ok_or_else(|| format!("must be from {MIN} to {MAX}"))
    }
}

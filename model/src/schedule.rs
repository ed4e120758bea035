//! Cron schedules, and the calendar that they and a policy's `keep` follow.
//!
//! Time zones come from the host's own database, which is the only thing that this crate reads from a disk.

use std::str::FromStr;

use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use serde::{Deserialize, Serialize};

use crate::problem::{Invalid, invalid, quote};
use crate::value::plain;

/// The five fields of a crontab line, or a word such as `@daily`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Schedule(String);

/// The name of a time zone, such as `Europe/Berlin`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Zone(String);

crate::fields::written_as_json!(Schedule, Zone);

fn parse(pattern: &str) -> Result<Cron, croner::errors::CronError> {
    CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).build().parse(pattern)
}

/// A time in seconds since 1970, in a zone or else in UTC. `None` if this host does not know the zone.
pub fn local_time(seconds: u64, zone: Option<&Zone>) -> Option<ZonedDateTime> {
    let zone = zone.map_or(Ok(TimeZone::UTC), |zone| TimeZone::get(&zone.0)).ok()?;
    Some(Timestamp::from_second(seconds.try_into().ok()?).ok()?.to_zoned_datetime(zone))
}

impl Schedule {
    /// The first time in the schedule that is later than `seconds`.
    pub fn next_after(&self, seconds: u64, zone: Option<&Zone>) -> Option<u64> {
        let next = parse(&self.0).ok()?.find_next_occurrence(&local_time(seconds, zone)?, false).ok()?;
        next.timestamp().as_second().try_into().ok()
    }

    /// The last time in the schedule that is not later than `seconds`.
    pub fn last_until(&self, seconds: u64, zone: Option<&Zone>) -> Option<u64> {
        let last = parse(&self.0).ok()?.find_previous_occurrence(&local_time(seconds, zone)?, true).ok()?;
        last.timestamp().as_second().try_into().ok()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Schedule {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let example = "write minute, hour, day, month and weekday, such as \"0 2 * * *\"";
        let pattern = plain(text).split_whitespace().collect::<Vec<_>>().join(" ");
        if pattern.len() > crate::limits::WORD_BYTES || parse(&pattern).is_err() {
            invalid!("{} is not a schedule; {example}", quote(text));
        }
        let schedule = Self(pattern);
        if schedule.next_after(0, None).is_none() {
            invalid!("the schedule {} names a day that never comes; correct it", quote(text));
        }
        Ok(schedule)
    }
}

impl FromStr for Zone {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match TimeZone::get(&plain(text)).ok().as_ref().and_then(TimeZone::iana_name) {
            Some(name) => Ok(Self(name.to_owned())),
            None => invalid!(
                "{} is not a time zone that this host knows; write one such as `Europe/Berlin`",
                quote(text)
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn runs(schedule: &str, from: &str) -> Vec<String> {
        let (schedule, zone): (Schedule, Zone) =
            (schedule.parse().unwrap(), "europe/berlin".parse().unwrap());
        let first = from.parse::<Timestamp>().unwrap().as_second() as u64;
        let times = std::iter::successors(Some(first), |last| schedule.next_after(*last, Some(&zone)));
        times
            .skip(1)
            .take(3)
            .map(|at| local_time(at, Some(&zone)).unwrap().strftime("%d %H:%M").to_string())
            .collect()
    }

    #[test]
    fn a_nightly_run_happens_once_in_each_night_that_the_clocks_change() {
        assert_eq!(runs("30 2 * * *", "2026-03-28T00:00:00Z"), ["28 02:30", "29 03:00", "30 02:30"]);
        assert_eq!(runs("30 2 * * *", "2026-10-23T12:00:00Z"), ["24 02:30", "25 02:30", "26 02:30"]);
    }

    #[test]
    fn what_is_no_schedule_is_refused() {
        for text in ["", "0 2 * *", "0 0 2 * * *", "61 * * * *", "0 0 30 2 *", "nightly"] {
            assert!(text.parse::<Schedule>().is_err(), "{text}");
        }
    }
}

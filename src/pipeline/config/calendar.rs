//! Run dates and cron times in a pipeline's time zone. The interface uses chrono's types, and the zone rules are jiff's.

use chrono::{DateTime, Days, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, Utc};
use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule};
use datafusion::arrow::compute::kernels::cast_utils::string_to_datetime;
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{Timestamp, ZonedDateTime};

use super::time_zone::parse_time_zone;

/// A pipeline's time zone and optional cron pattern. Maps cron times to run dates.
#[derive(Clone, Debug)]
pub struct Calendar {
    pub(super) time_zone: TimeZone,
    pub(super) cron: Option<Cron>,
}

impl Default for Calendar {
    fn default() -> Self {
        Self { time_zone: TimeZone::UTC, cron: None }
    }
}

pub fn parse_cron(pattern: &str) -> Result<Cron> {
    // Without this rule, `30 2,14 * * *` would lose a run when daylight saving time starts and gain one when it ends.
    let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).build();
    let cron = parser.parse(pattern).map_err(|error| plan_datafusion_err!("{error}"))?;
    cron.find_next_occurrence(&Timestamp::now().to_zoned_datetime(TimeZone::UTC), false)
        .map_err(|_| plan_datafusion_err!("the pattern '{pattern}' matches no future time"))?;
    Ok(cron)
}

impl Calendar {
    /// Returns the last complete day before `time`.
    pub fn get_run_date(&self, time: DateTime<Utc>) -> NaiveDate {
        self.to_local_time(time).date_naive() - Days::new(1)
    }

    /// Returns the last millisecond of `date`.
    pub fn get_day_end(&self, date: NaiveDate) -> DateTime<Utc> {
        let midnight = date.succ_opt().unwrap_or(date).and_time(NaiveTime::MIN);
        // If a transition skips or repeats midnight, the offset before it gives the first instant of the next day.
        let offset = match find_offset(&self.time_zone, midnight) {
            AmbiguousOffset::Unambiguous { offset } => offset,
            AmbiguousOffset::Gap { before, .. } | AmbiguousOffset::Fold { before, .. } => before,
        };
        subtract_offset(midnight, offset) - TimeDelta::milliseconds(1)
    }

    /// Returns `time` with the offset that this time zone has at that instant.
    pub(crate) fn to_local_time(&self, time: DateTime<Utc>) -> DateTime<FixedOffset> {
        let offset = FixedOffset::east_opt(self.time_zone.to_offset(to_timestamp(time)).seconds());
        offset.map_or(time.fixed_offset(), |offset| time.with_timezone(&offset))
    }

    /// Parses a timestamp, or a date as the end of that day. Without an offset or a zone, `text` is in this time zone.
    pub(crate) fn parse_timestamp(&self, text: &str) -> Result<DateTime<Utc>> {
        if let Ok(date) = text.parse() {
            return Ok(self.get_day_end(date));
        }
        // Arrow would resolve a zone's name with its own, older rules.
        let named_zone = text.rsplit_once(' ').and_then(|(time, name)| Some((time, parse_time_zone(name).ok()?)));
        let (time_text, time_zone) = named_zone.unwrap_or_else(|| (text, self.time_zone.clone()));
        let time = string_to_datetime(&Utc, time_text).map_err(|_| {
            plan_datafusion_err!("expected a date or a timestamp such as 2027-01-31T18:00:00Z, but got '{text}'")
        })?;
        // The default offset has no effect if the text has its own.
        let other_offset = FixedOffset::east_opt(3600).expect("the offset is less than a day");
        if string_to_datetime(&other_offset, time_text).is_ok_and(|other_time| other_time == time) {
            return Ok(time);
        }
        match find_offset(&time_zone, time.naive_utc()) {
            AmbiguousOffset::Unambiguous { offset } => Ok(subtract_offset(time.naive_utc(), offset)),
            _ => plan_err!("a daylight saving transition skips or repeats '{text}'. Add an offset, such as +01:00"),
        }
    }

    /// Returns the first cron time after `time`, or `None` if the pipeline has no schedule.
    pub fn find_next_time(&self, time: DateTime<Utc>) -> Option<DateTime<Utc>> {
        to_utc(&self.cron.as_ref()?.find_next_occurrence(&self.to_zoned_time(time), false).ok()?)
    }

    /// Lists the last cron time of each day in the interval (`since`, `now`], newest first.
    pub fn list_due_times(&self, since: DateTime<Utc>, now: DateTime<Utc>) -> impl Iterator<Item = DateTime<Utc>> {
        let find_latest = move |upper_bound: DateTime<Utc>| {
            let latest = self.cron.as_ref()?.find_previous_occurrence(&self.to_zoned_time(upper_bound), true).ok()?;
            to_utc(&latest).filter(|&time| time > since)
        };
        std::iter::successors(find_latest(now), move |&time| find_latest(self.get_day_end(self.get_run_date(time))))
    }

    fn to_zoned_time(&self, time: DateTime<Utc>) -> ZonedDateTime {
        to_timestamp(time).to_zoned_datetime(self.time_zone.clone())
    }
}

/// Truncates `time` to whole seconds, and clamps it to the range of [`Timestamp`].
fn to_timestamp(time: DateTime<Utc>) -> Timestamp {
    let seconds = time.timestamp();
    Timestamp::from_second(seconds).unwrap_or(if seconds < 0 { Timestamp::MIN } else { Timestamp::MAX })
}

fn to_utc(time: &ZonedDateTime) -> Option<DateTime<Utc>> {
    DateTime::from_timestamp(time.timestamp().as_second(), 0)
}

fn find_offset(time_zone: &TimeZone, local_time: NaiveDateTime) -> AmbiguousOffset {
    time_zone.to_ambiguous_timestamp(TimeZone::UTC.to_datetime(to_timestamp(local_time.and_utc()))).offset()
}

fn subtract_offset(local_time: NaiveDateTime, offset: Offset) -> DateTime<Utc> {
    local_time.checked_sub_signed(TimeDelta::seconds(offset.seconds().into())).unwrap_or(local_time).and_utc()
}

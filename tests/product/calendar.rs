//! Cron times and run dates across daylight saving transitions.

use chrono::{DateTime, Utc};
use graphcluster::{Calendar, Pipeline};

fn load_calendar(cron: &str, time_zone: &str) -> Calendar {
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = format!("version: 1\nname: a\nschedule: {{ cron: '{cron}', timezone: {time_zone} }}");
    std::fs::write(&file, text).unwrap();
    Pipeline::load(file.path()).unwrap().calendar().clone()
}

fn parse_utc_time(text: &str) -> DateTime<Utc> {
    format!("{text}:00Z").parse().unwrap()
}

/// Formats the next `count` cron times in UTC, each with its run date.
fn list_next_runs(calendar: &Calendar, after: &str, count: usize) -> Vec<String> {
    let times =
        std::iter::successors(calendar.find_next_time(parse_utc_time(after)), |&time| calendar.find_next_time(time));
    times.take(count).map(|time| format!("{} for {}", time.format("%d %H:%M"), calendar.get_run_date(time))).collect()
}

#[test]
fn nonexistent_local_time_runs_at_transition() {
    assert_eq!(
        list_next_runs(&load_calendar("30 2 * * *", "Europe/Berlin"), "2027-03-27T00:00", 3),
        ["27 01:30 for 2027-03-26", "28 01:00 for 2027-03-27", "29 00:30 for 2027-03-28"]
    );
}

#[test]
fn ambiguous_local_time_runs_once() {
    assert_eq!(
        list_next_runs(&load_calendar("30 2,14 * * *", "Europe/Berlin"), "2027-10-31T00:00", 3),
        ["31 00:30 for 2027-10-30", "31 13:30 for 2027-10-30", "01 01:30 for 2027-10-31"]
    );
}

#[test]
fn day_end_handles_skipped_midnight() {
    let end = load_calendar("0 0 * * *", "America/Santiago").get_day_end("2027-09-04".parse().unwrap());
    assert_eq!(end.to_rfc3339(), "2027-09-05T03:59:59.999+00:00");
}

#[test]
fn due_times_cover_each_date_once() {
    for time_zone in ["Europe/Berlin", "America/Santiago", "Australia/Lord_Howe", "UTC"] {
        for cron in ["0 0 * * *", "30 2 * * *", "0 2 * * *", "* * * * * *"] {
            let calendar = load_calendar(cron, time_zone);
            let [since, now] = ["2026-12-31", "2027-12-31"].map(|day| calendar.get_day_end(day.parse().unwrap()));
            let run_dates: Vec<_> =
                calendar.list_due_times(since, now).map(|time| calendar.get_run_date(time)).collect();
            assert_eq!(run_dates.len(), 365, "{cron} in {time_zone}");
            assert!(
                run_dates.array_windows().all(|&[later, earlier]| earlier.succ_opt() == Some(later)),
                "{cron} in {time_zone}"
            );
        }
    }
}

#[test]
fn day_end_uses_current_time_zone_rules() {
    // British Columbia has been on permanent daylight saving time since 2026.
    let end = load_calendar("0 0 * * *", "America/Vancouver").get_day_end("2027-01-09".parse().unwrap());
    assert_eq!(end.to_rfc3339(), "2027-01-10T06:59:59.999+00:00");
}

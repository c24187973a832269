//! IANA time zones. The rules are bundled, since the system's may be missing or older, and differ between hosts.

use datafusion::common::{Result, plan_err};
use jiff::tz::{TimeZone, TimeZoneDatabase};

use super::diagnostics::format_suggestion;

pub fn parse_time_zone(name: &str) -> Result<TimeZone> {
    let database = TimeZoneDatabase::bundled();
    if let Some(time_zone) = database.get(name).ok().filter(|time_zone| !time_zone.is_unknown()) {
        return Ok(time_zone);
    }
    let names: Vec<_> = database.available().collect();
    plan_err!("unknown time zone '{name}'.{}", format_suggestion(name, names.iter().map(|name| name.as_str())))
}

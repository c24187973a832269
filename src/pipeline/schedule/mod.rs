//! Runs for more than one date: at cron times, or over a date range.

mod backfill;
mod scheduler;

//! `--log-format json`: notices and errors as JSON Lines on standard error.

use chrono::{SecondsFormat, Utc};
use graphcluster_udfs::{Listener, Notice, NoticeLevel};

use super::output::{sanitize_message, write_stderr_line};

pub fn write_json_log(level: &str, source: &str, message: &str) {
    let time = Utc::now().to_rfc3339_opts(SecondsFormat::Millis, true);
    let message = sanitize_message(message);
    write_stderr_line(serde_json::json!({ "time": time, "level": level, "source": source, "message": message }));
}

pub struct JsonListener;

impl Listener for JsonListener {
    fn notice(&self, source: &str, text: &str) {
        self.handle_notice(source, &Notice::info(text));
    }

    fn handle_notice(&self, source: &str, notice: &Notice) {
        let level = match notice.level {
            NoticeLevel::Info => "info",
            NoticeLevel::Warning => "warning",
        };
        write_json_log(level, source, &notice.text);
    }
}

//! Static validation: the errors that can be detected without parameter values or tables.

use std::collections::HashSet;

use super::calendar::{Calendar, parse_cron};
use super::diagnostics::{Diagnostics, KeyPath, format_suggestion};
use super::params::{RUN_DATE, is_identifier};
use super::spec::{CatalogType, PipelineSpec, SinkMode, SinkSpec, TableAddress, TableFormat};
use super::time_zone::parse_time_zone;
use crate::pipeline::error::PipelineError;
use crate::storage::validate_setting_name;

const MAX_RETRIES: u32 = 100;
/// The pipeline's name is part of file names, whose length is limited.
const MAX_NAME_LENGTH: usize = 100;

/// Returns the parsed `schedule`, or all validation errors.
pub fn validate_spec(spec: &PipelineSpec, mut diagnostics: Diagnostics) -> Result<Calendar, PipelineError> {
    if spec.version != 1 {
        let message = format!("unsupported version {}. This release supports only version 1", spec.version);
        diagnostics.add_error(&[&"version"], message);
    }
    let has_valid_characters = spec.name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    if !has_valid_characters || !spec.name.starts_with(char::is_alphanumeric) || spec.name.len() > MAX_NAME_LENGTH {
        let message = format!("expected up to {MAX_NAME_LENGTH} letters, digits, _ and -, not starting with _ or -");
        diagnostics.add_error(&[&"name"], message);
    }
    if spec.retries > MAX_RETRIES {
        diagnostics.add_error(&[&"retries"], format!("expected at most {MAX_RETRIES}, but got {}", spec.retries));
    }
    let mut calendar = Calendar::default();
    if let Some(schedule) = &spec.schedule {
        calendar.cron = diagnostics.check_result(&[&"schedule", &"cron"], parse_cron(&schedule.cron));
        let time_zone = parse_time_zone(schedule.timezone.as_deref().unwrap_or("UTC"));
        if let Some(time_zone) = diagnostics.check_result(&[&"schedule", &"timezone"], time_zone) {
            calendar.time_zone = time_zone;
        }
    }
    for name in spec.storage.keys() {
        diagnostics.check_result(&[&"storage", name], validate_setting_name(name));
    }
    for (name, catalog) in &spec.catalogs {
        if catalog.catalog_type == CatalogType::Sql && catalog.warehouse.is_none() {
            let message = "a SQL catalog requires warehouse: the directory or URL of its tables";
            diagnostics.add_error(&[&"catalogs", name], message);
        }
    }
    validate_names(spec, &mut diagnostics);
    for (name, source) in &spec.sources {
        let key_path: KeyPath = &[&"sources", name];
        validate_address(spec, source.get_address(), key_path, &mut diagnostics);
        let supports_time_travel = matches!(source.format, None | Some(TableFormat::Delta | TableFormat::Iceberg));
        match (&source.version, &source.as_of) {
            (Some(_), Some(_)) => diagnostics.add_error(key_path, "set version or as_of, not both"),
            (Some(_), _) | (_, Some(_)) if !supports_time_travel => {
                diagnostics.add_error(key_path, "version and as_of require a Delta or Iceberg table")
            }
            _ => {}
        }
    }
    for (index, sink) in spec.sinks.iter().enumerate() {
        validate_address(spec, sink.get_address(), &[&"sinks", &index], &mut diagnostics);
        if let Some(message) = find_mode_error(sink) {
            diagnostics.add_error(&[&"sinks", &index, &"mode"], message);
        }
    }
    diagnostics.into_result().map(|()| calendar)
}

fn validate_names(spec: &PipelineSpec, diagnostics: &mut Diagnostics) {
    const INVALID_IDENTIFIER: &str = "expected a name of letters, digits and _, not starting with a digit";
    for name in spec.params.keys() {
        if name == RUN_DATE {
            diagnostics.add_error(&[&"params", name], "run_date is a built-in parameter, set by --date");
        } else if !is_identifier(name) {
            diagnostics.add_error(&[&"params", name], INVALID_IDENTIFIER);
        }
    }
    // SQL table names are case-insensitive.
    let mut table_names = HashSet::new();
    let mut add_table = |name: &String, key_path: KeyPath| {
        if !is_identifier(name) {
            diagnostics.add_error(key_path, INVALID_IDENTIFIER);
        } else if !table_names.insert(name.to_ascii_lowercase()) {
            diagnostics.add_error(key_path, format!("another source or step is already named '{name}'"));
        }
    };
    spec.sources.keys().for_each(|name| add_table(name, &[&"sources", name]));
    spec.steps.iter().enumerate().for_each(|(index, step)| add_table(&step.name, &[&"steps", &index, &"name"]));
    let mut check_names = HashSet::new();
    for (index, check) in spec.checks.iter().enumerate().filter(|(_, check)| !check_names.insert(&check.name)) {
        let message = format!("another check is already named '{}'", check.name);
        diagnostics.add_error(&[&"checks", &index, &"name"], message);
    }
    for (index, SinkSpec { from, .. }) in spec.sinks.iter().enumerate() {
        if !table_names.contains(&from.to_ascii_lowercase()) {
            let hint = format_suggestion(from, table_names.iter().map(String::as_str));
            diagnostics.add_error(&[&"sinks", &index, &"from"], format!("no step or source is named '{from}'.{hint}"));
        }
    }
}

fn validate_address(spec: &PipelineSpec, address: TableAddress, key_path: KeyPath, diagnostics: &mut Diagnostics) {
    let is_iceberg = address.format.map(|format| format == TableFormat::Iceberg);
    match (address.path, address.catalog, address.table) {
        (Some(_), None, None) if is_iceberg != Some(true) => {}
        (None, Some(catalog), Some(_)) if is_iceberg != Some(false) => {
            if !spec.catalogs.contains_key(catalog) {
                let hint = format_suggestion(catalog, spec.catalogs.keys().map(String::as_str));
                diagnostics.add_error(key_path, format!("catalog '{catalog}' is not defined under catalogs.{hint}"));
            }
        }
        _ => diagnostics.add_error(key_path, "expected either path or, for Iceberg, catalog and table"),
    }
}

/// Returns the first conflict between a sink's `mode` and its other keys.
fn find_mode_error(sink: &SinkSpec) -> Option<&'static str> {
    let (mode, partition_by) = (sink.get_mode(), sink.partition_by.as_slice());
    let is_delta = sink.format == Some(TableFormat::Delta);
    let has_key = !sink.key.as_slice().is_empty();
    let is_unpartitioned_column = |column| !partition_by.is_empty() && !partition_by.contains(column);
    [
        (sink.catalog.is_some() && mode != SinkMode::Append, "an Iceberg sink supports only mode: append"),
        (mode == SinkMode::Merge && !is_delta, "merge requires format: delta"),
        (mode == SinkMode::Merge && !has_key, "merge requires a key, such as key: [node_id]"),
        (!matches!(mode, SinkMode::Merge | SinkMode::Append) && has_key, "key requires mode: merge or append"),
        (
            mode == SinkMode::ReplacePartition && sink.partition.is_empty(),
            "replace_partition requires a partition, such as partition: { day: \"${run_date}\" }",
        ),
        (
            mode != SinkMode::ReplacePartition && !sink.partition.is_empty(),
            "partition requires mode: replace_partition. To partition the rows by columns, use partition_by",
        ),
        (
            !is_delta && sink.partition.keys().any(is_unpartitioned_column),
            "partition_by must include every column of partition",
        ),
    ]
    .into_iter()
    .find_map(|(is_violated, message)| is_violated.then_some(message))
}

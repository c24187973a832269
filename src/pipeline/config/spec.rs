//! The structure of a pipeline file. Doc comments on these types become the descriptions in the JSON Schema.

use std::borrow::Cow;
use std::fmt;

use indexmap::IndexMap;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// A graphcluster pipeline: sources, SQL steps, checks, then sinks.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a pipeline, with the keys version, name, sources, steps and sinks")]
#[schemars(title = "graphcluster pipeline")]
pub struct PipelineSpec {
    /// The file format version. Must be 1.
    #[schemars(range(min = 1, max = 1))]
    pub version: u32,
    /// Identifies the pipeline in its history and in the tables that it writes.
    #[schemars(pattern(r"^[A-Za-z0-9][A-Za-z0-9_-]*$"))]
    pub name: String,
    /// Free text, ignored by graphcluster.
    #[expect(dead_code)]
    pub description: Option<String>,
    /// The cron times of `graphcluster schedule`, and the time zone of `run_date`.
    pub schedule: Option<ScheduleSpec>,
    /// Parameters, referenced as `$name` in SQL and as `${name}` elsewhere.
    #[serde(default)]
    pub params: IndexMap<String, ParamSpec>,
    /// Object store settings, named like their environment variables.
    #[serde(default)]
    pub storage: IndexMap<String, Template>,
    /// Iceberg catalogs, by name.
    #[serde(default)]
    pub catalogs: IndexMap<String, CatalogSpec>,
    /// The tables to read, by name.
    #[serde(default)]
    pub sources: IndexMap<String, SourceSpec>,
    /// Queries, each of which may read the sources and the steps before it.
    #[serde(default)]
    pub steps: Vec<StepSpec>,
    /// Queries that pass when they return no rows.
    #[serde(default)]
    pub checks: Vec<CheckSpec>,
    /// The tables to write after the checks have passed.
    #[serde(default)]
    pub sinks: Vec<SinkSpec>,
    /// The maximum number of retries after a transient error. Default: 0.
    #[serde(default)]
    #[schemars(range(max = 100))]
    pub retries: u32,
    /// The delay before the first retry. It doubles with each retry, up to 5 minutes. Default: 5s.
    pub retry_delay: Option<Template>,
    /// The time limit of a run, including retries, such as 90m or 2h.
    pub timeout: Option<Template>,
    /// The directory or URL of the run history. Default: `.graphcluster/history`.
    pub history: Option<Template>,
    /// The Ballista cluster that executes the queries. `--ballista` overrides it.
    pub ballista: Option<BallistaSpec>,
}

/// The scheduler's URL, optionally with a staging location.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields, expecting = "expected a URL, or a mapping with the keys url and staging")]
pub enum BallistaSpec {
    Url(String),
    WithStaging {
        url: Template,
        /// A directory or URL that is writable by the client and by every executor.
        staging: Option<Template>,
    },
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a mapping with the keys cron and timezone")]
pub struct ScheduleSpec {
    /// Five fields from minute to weekday, or six with seconds first.
    pub cron: String,
    /// An IANA time zone such as Europe/Berlin. Default: UTC.
    pub timezone: Option<String>,
    /// The maximum number of missed run dates to run after downtime. Default: 7.
    pub catch_up: Option<u16>,
}

/// A declaration, or a default value from which the type is inferred.
#[derive(Debug, JsonSchema)]
#[serde(untagged)]
pub enum ParamSpec {
    Declared(ParamDeclaration),
    Default(#[schemars(with = "Option<Template>")] serde_json::Value),
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ParamDeclaration {
    #[serde(rename = "type")]
    pub param_type: ParamType,
    /// Without a default, every run requires `--param`.
    pub default: Option<Template>,
    /// Whether the value is redacted from logs, errors and the history. Default: inferred from the parameter's name.
    pub secret: Option<bool>,
    /// Free text, ignored by graphcluster.
    #[expect(dead_code)]
    pub description: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ParamType {
    String,
    Int,
    Float,
    Bool,
    Date,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a mapping with the keys type and uri")]
pub struct CatalogSpec {
    #[serde(rename = "type")]
    pub catalog_type: CatalogType,
    /// The REST endpoint, `sqlite:PATH`, or `postgres://...`.
    pub uri: Template,
    /// The location of a SQL catalog's new tables, or the name of a REST catalog's warehouse.
    pub warehouse: Option<Template>,
    /// Additional catalog properties, such as `token` or `credential`.
    #[serde(default)]
    pub properties: IndexMap<String, Template>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CatalogType {
    Rest,
    Sql,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a mapping such as { path: edges.parquet }")]
pub struct SourceSpec {
    /// A file, a directory or a Delta table, as a path or URL.
    pub path: Option<Template>,
    /// The catalog of an Iceberg table.
    pub catalog: Option<String>,
    /// An Iceberg table, as `namespace.table`.
    pub table: Option<Template>,
    /// Default: inferred from the files.
    pub format: Option<TableFormat>,
    /// The Delta version or Iceberg snapshot to read.
    pub version: Option<Template>,
    /// Time travel: reads a Delta or Iceberg table as of this timestamp, or as of the end of this date.
    pub as_of: Option<Template>,
    /// Whether the source may be missing or empty.
    #[serde(default)]
    pub optional: bool,
    /// SQL types to cast columns to, by column name. A missing optional source has only these columns.
    #[serde(default)]
    pub schema: IndexMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TableFormat {
    Parquet,
    Csv,
    Tsv,
    Json,
    Jsonl,
    Arrow,
    Delta,
    Iceberg,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a mapping with the keys name and sql")]
pub struct StepSpec {
    /// The table name by which later SQL refers to the result.
    pub name: String,
    /// One query.
    pub sql: String,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a mapping with the keys name and sql")]
pub struct CheckSpec {
    pub name: String,
    /// One query, which returns the rows that violate the check.
    pub sql: String,
    /// Whether a violation fails the run before it publishes, or only logs a warning.
    #[serde(default)]
    pub on_failure: OnFailure,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnFailure {
    #[default]
    Fail,
    Warn,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a mapping with the keys from and path")]
pub struct SinkSpec {
    /// The step or source to publish.
    pub from: String,
    /// A file, a directory or a Delta table, as a path or URL.
    pub path: Option<Template>,
    /// The catalog of an Iceberg table.
    pub catalog: Option<String>,
    /// An Iceberg table, as `namespace.table`.
    pub table: Option<Template>,
    /// Default: the format of the path's extension, otherwise Parquet.
    pub format: Option<TableFormat>,
    /// Default: `append` for Iceberg, otherwise `overwrite`.
    pub mode: Option<SinkMode>,
    /// For `replace_partition`: the columns and values of the rows to replace.
    #[serde(default)]
    pub partition: IndexMap<String, Template>,
    /// The partition columns. Default for a new table: the columns of `partition`.
    #[serde(default)]
    pub partition_by: ColumnNames,
    /// For `merge`: the columns that identify a row. It has no effect on an `append`.
    #[serde(default)]
    pub key: ColumnNames,
    /// Whether an empty result is published. By default it fails the run.
    #[serde(default)]
    pub allow_empty: bool,
    /// Whether an `overwrite` of a Delta table may change its columns, their types and its partitioning.
    #[serde(default)]
    pub overwrite_schema: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SinkMode {
    Overwrite,
    Append,
    ReplacePartition,
    Merge,
}

/// The keys of a source or sink that identify its table.
#[derive(Clone, Copy)]
pub struct TableAddress<'a> {
    pub path: Option<&'a Template>,
    pub catalog: Option<&'a String>,
    pub table: Option<&'a Template>,
    pub format: Option<TableFormat>,
}

impl SourceSpec {
    pub fn get_address(&self) -> TableAddress<'_> {
        // Of the formats that a path can have, only Delta supports time travel.
        let implies_delta = self.path.is_some() && (self.version.is_some() || self.as_of.is_some());
        let format = self.format.or(implies_delta.then_some(TableFormat::Delta));
        TableAddress { path: self.path.as_ref(), catalog: self.catalog.as_ref(), table: self.table.as_ref(), format }
    }
}

impl SinkSpec {
    pub fn get_address(&self) -> TableAddress<'_> {
        let format = self.format;
        TableAddress { path: self.path.as_ref(), catalog: self.catalog.as_ref(), table: self.table.as_ref(), format }
    }

    pub fn get_mode(&self) -> SinkMode {
        self.mode.unwrap_or(if self.catalog.is_some() { SinkMode::Append } else { SinkMode::Overwrite })
    }
}

/// One column name, or a list of column names.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a column name or a list of column names")]
pub enum ColumnNames {
    One(String),
    Many(Vec<String>),
}

impl Default for ColumnNames {
    fn default() -> Self {
        Self::Many(Vec::new())
    }
}

impl ColumnNames {
    pub fn as_slice(&self) -> &[String] {
        match self {
            Self::One(name) => std::slice::from_ref(name),
            Self::Many(names) => names,
        }
    }
}

/// The source text of a YAML scalar, before `${...}` references are expanded.
#[derive(Debug, Deserialize)]
#[serde(transparent)]
pub struct Template(pub String);

impl JsonSchema for Template {
    fn schema_name() -> Cow<'static, str> {
        "Template".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["string", "number", "boolean"] })
    }
}

/// A derived implementation would try both variants, and lose the line and name of a misspelled key.
impl<'de> Deserialize<'de> for ParamSpec {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ParamVisitor)
    }
}

struct ParamVisitor;

macro_rules! visit_scalars {
    ($($method:ident: $type:ty),*) => {
        $(fn $method<E: de::Error>(self, value: $type) -> Result<ParamSpec, E> {
            Ok(ParamSpec::Default(value.into()))
        })*
    };
}

impl<'de> Visitor<'de> for ParamVisitor {
    type Value = ParamSpec;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value, or a mapping with the keys type and default")
    }

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E: de::Error>(self) -> Result<ParamSpec, E> {
        Ok(ParamSpec::Default(serde_json::Value::Null))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<ParamSpec, A::Error> {
        ParamDeclaration::deserialize(MapAccessDeserializer::new(map)).map(ParamSpec::Declared)
    }
}

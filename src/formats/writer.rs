//! Writes query results to a terminal, a pipe or a file.

use std::fmt::Display;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::pin::pin;

use datafusion::arrow::array::{RecordBatch, RecordBatchWriter};
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::arrow::ipc::writer::{FileWriter, StreamWriter};
use datafusion::arrow::util::display::FormatOptions;
use datafusion::arrow::util::pretty::pretty_format_batches_with_options;
use datafusion::arrow::{csv, json};
use datafusion::common::{Result, plan_err};
use datafusion::execution::TaskContext;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::prelude::{DataFrame, Expr, cast};
use futures::{Stream, TryStreamExt};
use graphcluster_udfs::Notice;
use graphcluster_udfs::internal::{get_listener, run_blocking};
use tokio::task::yield_now;

use super::format::FileFormat;
use super::formula::FormulaDetector;
use super::xlsx::XlsxWriter;
use crate::cancellation::execute_stream;
use crate::storage::{AtomicWriter, Location};

/// The number of bytes of a formatted table that are printed between cancellation points.
const PRINT_CHUNK_BYTES: usize = 64 << 10;

/// A stream of record batches that, unlike `SendableRecordBatchStream`, need not be `'static`.
pub trait BatchStream: Stream<Item = Result<RecordBatch>> {}

impl<T: Stream<Item = Result<RecordBatch>>> BatchStream for T {}

/// The output format of [`print()`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum TextFormat {
    /// Aligned columns
    Table,
    /// Comma-separated values, with a header
    Csv,
    /// One JSON object per line
    Json,
}

/// The format of a file that [`save`] writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputFormat {
    /// A format that can also be read as a table.
    Table(FileFormat),
    /// An Excel workbook.
    Xlsx,
}

impl OutputFormat {
    /// Detects the format from the extension of `path`, case-insensitively.
    pub fn from_path(path: &Path) -> Option<Self> {
        let is_xlsx = path.extension()?.eq_ignore_ascii_case("xlsx");
        if is_xlsx { Some(Self::Xlsx) } else { FileFormat::from_path(path).map(Self::Table) }
    }
}

impl From<FileFormat> for OutputFormat {
    fn from(format: FileFormat) -> Self {
        Self::Table(format)
    }
}

/// Executes `frame` and prints its rows to `output`. A statement without result columns prints nothing.
pub async fn print(frame: DataFrame, format: TextFormat, mut output: impl Write) -> Result<()> {
    let task_context = frame.task_ctx();
    let batches = execute_stream(frame).await?;
    let schema = batches.schema();
    match format {
        _ if schema.fields().is_empty() => batches.try_for_each(async |_| Ok(())).await?,
        TextFormat::Csv => {
            let warning = write_csv(batches, &schema, b',', &mut output).await?;
            emit_warning(&task_context, "the CSV output", warning);
        }
        TextFormat::Json => drain_batches(batches, &schema, create_json_writer(&mut output)).await?,
        TextFormat::Table => {
            let mut batches: Vec<_> = batches.try_collect().await?;
            batches.push(RecordBatch::new_empty(schema));
            let table = run_blocking(move || {
                let options = FormatOptions::default().with_null("NULL");
                Ok(format!("{}\n", pretty_format_batches_with_options(&batches, &options)?))
            });
            for chunk in table.await?.as_bytes().chunks(PRINT_CHUNK_BYTES) {
                output.write_all(chunk)?;
                yield_now().await;
            }
        }
    }
    Ok(output.flush()?)
}

/// Executes `frame` and writes its rows to `path`, which may be a URL. An existing file is replaced atomically.
pub async fn save(frame: DataFrame, format: impl Into<OutputFormat>, path: &Path) -> Result<()> {
    let format = format.into();
    let location = Location::parse(path, Path::new(""))?;
    if frame.schema().fields().is_empty() {
        return plan_err!("the last statement has no result to write to {location}");
    }
    let frame = if format == FileFormat::Arrow.into() { decode_dictionaries(frame)? } else { frame };
    let task_context = frame.task_ctx();
    let writer = AtomicWriter::new(&location, &task_context.runtime_env().object_store_registry)?;
    let batches = execute_stream(frame).await?;
    let schema = batches.schema();
    let warning = write_batches(batches, schema, format, writer.file()).await?;
    writer.commit().await?;
    emit_warning(&task_context, location, warning);
    Ok(())
}

fn emit_warning(task_context: &TaskContext, subject: impl Display, warning: Option<String>) {
    if let Some(warning) = warning {
        let notice = Notice::warning(format!("{subject} {warning}."));
        get_listener(task_context.session_config()).handle_notice("output", &notice);
    }
}

/// Encodes `batches` to `output` as one complete file of `format`. Returns a warning about the file, if there is one,
/// as a sentence without its subject.
pub async fn write_batches(
    batches: impl BatchStream,
    schema: SchemaRef,
    format: impl Into<OutputFormat>,
    output: impl Write + Send,
) -> Result<Option<String>> {
    let OutputFormat::Table(format) = format.into() else {
        return write_xlsx(batches, &schema, output).await.map(|()| None);
    };
    let (mut output, mut warning) = (BufWriter::new(output), None);
    match format {
        FileFormat::Csv => warning = write_csv(batches, &schema, b',', &mut output).await?,
        FileFormat::Tsv => warning = write_csv(batches, &schema, b'\t', &mut output).await?,
        FileFormat::Json => drain_batches(batches, &schema, create_json_writer(&mut output)).await?,
        FileFormat::Arrow => drain_batches(batches, &schema, FileWriter::try_new(&mut output, &schema)?).await?,
        FileFormat::ArrowStream => {
            drain_batches(batches, &schema, StreamWriter::try_new(&mut output, &schema)?).await?
        }
        FileFormat::Parquet => {
            let properties = WriterProperties::builder().set_compression(Compression::SNAPPY);
            let writer = ArrowWriter::try_new(&mut output, schema.clone(), Some(properties.build()))?;
            drain_batches(batches, &schema, writer).await?;
        }
    }
    output.flush()?;
    Ok(warning)
}

/// Casts dictionary columns to their value type. An Arrow IPC file allows one dictionary per column, whereas each
/// batch of a query has its own.
fn decode_dictionaries(frame: DataFrame) -> Result<DataFrame> {
    let columns = frame.schema().iter().map(|(qualifier, field)| {
        let column = Expr::from((qualifier, field));
        match field.data_type() {
            DataType::Dictionary(_, value_type) => {
                cast(column, *value_type.clone()).alias_qualified(qualifier.cloned(), field.name())
            }
            _ => column,
        }
    });
    let columns: Vec<_> = columns.collect();
    frame.select(columns)
}

/// Returns a warning if a cell looks like a formula.
async fn write_csv(
    batches: impl BatchStream,
    schema: &SchemaRef,
    delimiter: u8,
    output: impl Write,
) -> Result<Option<String>> {
    reject_nested_columns(schema, "CSV")?;
    let detector = FormulaDetector::default();
    let writer = csv::WriterBuilder::new().with_delimiter(delimiter).build(output);
    drain_batches(batches.inspect_ok(|batch| detector.inspect_batch(batch)), schema, writer).await?;
    Ok(detector.get_warning())
}

async fn write_xlsx(batches: impl BatchStream, schema: &Schema, output: impl Write) -> Result<()> {
    reject_nested_columns(schema, "XLSX")?;
    let (mut batches, mut writer) = (pin!(batches), XlsxWriter::new(schema)?);
    while let Some(batch) = batches.try_next().await? {
        writer.write_batch(&batch)?;
        yield_now().await;
    }
    writer.finish(output).await
}

fn reject_nested_columns(schema: &Schema, format_name: &str) -> Result<()> {
    match schema.fields().iter().find(|field| field.data_type().is_nested()) {
        Some(field) => plan_err!(
            "column '{}' has the nested type {}, which {format_name} does not support. Use JSON or Parquet, or omit \
             the column.",
            field.name(),
            field.data_type()
        ),
        None => Ok(()),
    }
}

fn create_json_writer(output: impl Write) -> impl RecordBatchWriter {
    json::WriterBuilder::new().with_explicit_nulls(true).build::<_, json::writer::LineDelimited>(output)
}

/// Passes all `batches` to `writer`, and closes it.
async fn drain_batches(
    batches: impl BatchStream,
    schema: &SchemaRef,
    mut writer: impl RecordBatchWriter,
) -> Result<()> {
    let mut batches = pin!(batches);
    while let Some(batch) = batches.try_next().await? {
        writer.write(&batch)?;
        // A stream that is always ready would otherwise never reach a cancellation point.
        yield_now().await;
    }
    // Emits the header if there were no batches.
    writer.write(&RecordBatch::new_empty(schema.clone()))?;
    Ok(writer.close()?)
}

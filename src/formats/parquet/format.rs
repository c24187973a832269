//! DataFusion's Parquet format, with corrected statistics and INT96 timestamps.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef, TimeUnit};
use datafusion::catalog::Session;
use datafusion::common::{Result, Statistics, plan_err};
use datafusion::config::TableParquetOptions;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::file_format::parquet::{
    Int96Coercer, ParquetFormat, transform_binary_to_string, transform_schema_to_view,
};
use datafusion::datasource::file_format::{FileFormat, FileMeta};
use datafusion::datasource::physical_plan::{FileScanConfig, FileSinkConfig, FileSource};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::parquet::arrow::parquet_to_arrow_schema;
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::physical_expr::LexRequirement;
use datafusion::physical_plan::ExecutionPlan;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectMeta, ObjectStore};

use super::reader::PinnedReaderFactory;
use super::scan::pin_scans;
use super::statistics::summarize_file;
use crate::error::add_context;

#[derive(Debug)]
pub struct ExactParquetFormat(ParquetFormat);

impl ExactParquetFormat {
    pub fn new(mut options: TableParquetOptions) -> Self {
        // In nanoseconds, a timestamp outside the years 1677 to 2262 would overflow.
        options.global.coerce_int96.get_or_insert_with(|| "us".to_owned());
        Self(ParquetFormat::new().with_options(options))
    }

    async fn load_metadata(
        &self,
        state: &dyn Session,
        store: &Arc<dyn ObjectStore>,
        file: &ObjectMeta,
    ) -> Result<Arc<ParquetMetaData>> {
        let factory = PinnedReaderFactory {
            store: Arc::clone(store),
            is_local: false,
            metadata_cache: state.runtime_env().cache_manager.get_file_metadata_cache(),
            metadata_size_hint: self.0.metadata_size_hint(),
        };
        factory.load_metadata(file).await
    }

    fn convert_schema(&self, metadata: &ParquetMetaData) -> Result<Schema> {
        let options = &self.0.options().global;
        let int96_unit = match options.coerce_int96.as_deref().unwrap_or_default().to_lowercase().as_str() {
            "s" => TimeUnit::Second,
            "ms" => TimeUnit::Millisecond,
            "us" => TimeUnit::Microsecond,
            "ns" => TimeUnit::Nanosecond,
            other => return plan_err!("coerce_int96 must be s, ms, us or ns, but is '{other}'"),
        };
        let file = metadata.file_metadata();
        let schema = parquet_to_arrow_schema(file.schema_descr(), file.key_value_metadata())?;
        let time_zone = options.coerce_int96_tz.as_deref().map(Arc::from);
        let coerced = Int96Coercer::new(file.schema_descr(), &schema, &int96_unit).with_timezone(time_zone).coerce();
        let schema = coerced.unwrap_or(schema);
        if !options.skip_metadata {
            return Ok(schema);
        }
        let fields = schema.fields().iter().map(|field| Field::clone(field).with_metadata(Default::default()));
        Ok(Schema::new(fields.collect::<Vec<_>>()))
    }
}

#[async_trait]
impl FileFormat for ExactParquetFormat {
    fn get_ext(&self) -> String {
        self.0.get_ext()
    }

    fn get_ext_with_compression(&self, compression: &FileCompressionType) -> Result<String> {
        self.0.get_ext_with_compression(compression)
    }

    fn compression_type(&self) -> Option<FileCompressionType> {
        self.0.compression_type()
    }

    async fn infer_schema(
        &self,
        state: &dyn Session,
        store: &Arc<dyn ObjectStore>,
        files: &[ObjectMeta],
    ) -> Result<SchemaRef> {
        let is_single_file = files.len() == 1;
        let mut files = files.to_vec();
        files.sort_by(|left, right| left.location.cmp(&right.location));
        let read_schema = |file: ObjectMeta| async move {
            let schema = self.load_metadata(state, store, &file).await.and_then(|footer| self.convert_schema(&footer));
            schema.map_err(|error| if is_single_file { error } else { add_context(&file.location, error) })
        };
        let concurrency = state.config_options().execution.meta_fetch_concurrency.get();
        let schemas: Vec<_> = stream::iter(files).map(read_schema).buffered(concurrency).try_collect().await?;
        let mut schema = Schema::try_merge(schemas)?;
        if self.0.binary_as_string() {
            schema = transform_binary_to_string(&schema);
        }
        Ok(Arc::new(if self.0.force_view_types() { transform_schema_to_view(&schema) } else { schema }))
    }

    async fn infer_stats(
        &self,
        state: &dyn Session,
        store: &Arc<dyn ObjectStore>,
        schema: SchemaRef,
        file: &ObjectMeta,
    ) -> Result<Statistics> {
        Ok(self.infer_stats_and_ordering(state, store, schema, file).await?.statistics)
    }

    async fn infer_stats_and_ordering(
        &self,
        state: &dyn Session,
        store: &Arc<dyn ObjectStore>,
        schema: SchemaRef,
        file: &ObjectMeta,
    ) -> Result<FileMeta> {
        summarize_file(&*self.load_metadata(state, store, file).await?, &schema)
    }

    async fn create_physical_plan(
        &self,
        state: &dyn Session,
        config: FileScanConfig,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        pin_scans(self.0.create_physical_plan(state, config).await?, state.runtime_env())
    }

    async fn create_writer_physical_plan(
        &self,
        input: Arc<dyn ExecutionPlan>,
        state: &dyn Session,
        config: FileSinkConfig,
        order_requirements: Option<LexRequirement>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.0.create_writer_physical_plan(input, state, config, order_requirements).await
    }

    fn file_source(&self, schema: TableSchema) -> Arc<dyn FileSource> {
        self.0.file_source(schema)
    }
}

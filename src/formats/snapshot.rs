//! A table of a fixed list of file versions. DataFusion's `ListingTable` would list the files again for each scan.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchema, Result, Statistics, project_schema};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::listing::helpers::{expr_applicable_for_cols, filter_partitioned_file};
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use futures::{StreamExt, TryStreamExt, stream};
use graphcluster_udfs::internal::CSV_TABLE_DEFINITION;

use super::verified_source::VerifiedSource;
use crate::storage::PinnedFile;

#[derive(Debug)]
pub struct FileSnapshot {
    pub store_url: ObjectStoreUrl,
    pub files: Vec<PartitionedFile>,
    pub format: Arc<dyn FileFormat>,
    pub schema: TableSchema,
    /// Lowers the session's batch size, for files with large rows.
    pub max_batch_size: Option<usize>,
}

impl FileSnapshot {
    fn is_partition_filter(&self, filter: &Expr) -> bool {
        let names: Vec<_> = self.schema.table_partition_cols().iter().map(|field| field.name().as_str()).collect();
        !names.is_empty() && expr_applicable_for_cols(&names, filter)
    }

    fn prune_partitions(&self, filters: &[Expr]) -> Result<Vec<PartitionedFile>> {
        let filters: Vec<_> = filters.iter().filter(|filter| self.is_partition_filter(filter)).cloned().collect();
        let schema = DFSchema::try_from(Schema::new(self.schema.table_partition_cols().clone()))?;
        self.files
            .iter()
            .filter_map(|file| filter_partitioned_file(file.clone(), &filters, &schema).transpose())
            .collect()
    }

    async fn add_statistics(&self, state: &dyn Session, files: Vec<PartitionedFile>) -> Result<Vec<PartitionedFile>> {
        let store = &state.runtime_env().object_store(&self.store_url)?;
        let add_to_file = |file: PartitionedFile| async move {
            let schema = Arc::clone(self.schema.file_schema());
            let summary = self.format.infer_stats_and_ordering(state, store, schema, &file.object_meta).await?;
            Ok(file.with_statistics(Arc::new(summary.statistics)).with_ordering(summary.ordering))
        };
        let concurrency = state.config_options().execution.meta_fetch_concurrency.get();
        stream::iter(files).map(add_to_file).buffered(concurrency).try_collect().await
    }

    /// Plans a scan that fails if a file has changed. The Parquet format ensures that itself, and other formats are
    /// read either from local files or from immutable copies.
    async fn plan_verified_scan(&self, state: &dyn Session, config: FileScanConfig) -> Result<Arc<dyn ExecutionPlan>> {
        if self.store_url != ObjectStoreUrl::local_filesystem() || config.file_source.is::<ParquetSource>() {
            return self.format.create_physical_plan(state, config).await;
        }
        // The Arrow format reads the first file.
        let first_file = PinnedFile::new(config.file_groups[0].files()[0].object_meta.clone())?;
        let plan = self.format.create_physical_plan(state, config).await;
        first_file.verify_version()?;
        let plan = plan?;
        let scan = plan.downcast_ref::<DataSourceExec>().and_then(|scan| scan.data_source().downcast_ref());
        let mut config: FileScanConfig = scan.cloned().expect("the file formats of DataFusion plan a file scan");
        config.file_source = Arc::new(VerifiedSource(config.file_source));
        Ok(DataSourceExec::from_data_source(config))
    }
}

#[async_trait]
impl TableProvider for FileSnapshot {
    fn schema(&self) -> SchemaRef {
        Arc::clone(self.schema.table_schema())
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn get_table_definition(&self) -> Option<&str> {
        (self.format.get_ext() == "csv").then_some(CSV_TABLE_DEFINITION)
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        use TableProviderFilterPushDown::{Exact, Inexact};
        Ok(filters.iter().map(|filter| if self.is_partition_filter(filter) { Exact } else { Inexact }).collect())
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let files = self.prune_partitions(filters)?;
        if files.is_empty() {
            return Ok(Arc::new(EmptyExec::new(project_schema(self.schema.table_schema(), projection)?)));
        }
        let files = self.add_statistics(state, files).await?;
        let file_statistics = files.iter().filter_map(|file| file.statistics.as_deref());
        let statistics = Statistics::try_merge_iter(file_statistics, self.schema.table_schema())?;
        let ordering =
            files[0].ordering.clone().filter(|_| files.iter().all(|file| file.ordering == files[0].ordering));
        let config = FileScanConfigBuilder::new(self.store_url.clone(), self.format.file_source(self.schema.clone()))
            .with_file_groups(FileGroup::new(files).split_files(state.config().target_partitions()))
            .with_statistics(statistics)
            .with_projection_indices(projection.cloned())?
            .with_limit(limit)
            .with_output_ordering(ordering.into_iter().collect())
            .with_batch_size(self.max_batch_size.map(|size| size.min(state.config().batch_size())))
            .build();
        self.plan_verified_scan(state, config).await
    }
}

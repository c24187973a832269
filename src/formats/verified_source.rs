//! Makes a scan of local CSV, JSON or Arrow files fail if a file is not the version that was listed.

use std::fmt::{self, Formatter};
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileOpenFuture, FileOpener, FileScanConfig, FileSource};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{LexOrdering, PhysicalExpr};
use datafusion::physical_plan::DisplayFormatType;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::{FutureExt, StreamExt, stream};
use object_store::ObjectStore;

use crate::storage::PinnedFile;

pub struct VerifiedSource(pub Arc<dyn FileSource>);

impl FileSource for VerifiedSource {
    fn create_file_opener(
        &self,
        store: Arc<dyn ObjectStore>,
        config: &FileScanConfig,
        partition: usize,
    ) -> Result<Arc<dyn FileOpener>> {
        Ok(Arc::new(VerifiedOpener(self.0.create_file_opener(store, config, partition)?)))
    }

    fn table_schema(&self) -> &TableSchema {
        self.0.table_schema()
    }

    fn with_batch_size(&self, batch_size: usize) -> Arc<dyn FileSource> {
        Arc::new(Self(self.0.with_batch_size(batch_size)))
    }

    fn projection(&self) -> Option<&ProjectionExprs> {
        self.0.projection()
    }

    fn try_pushdown_projection(&self, projection: &ProjectionExprs) -> Result<Option<Arc<dyn FileSource>>> {
        Ok(self.0.try_pushdown_projection(projection)?.map(|source| Arc::new(Self(source)) as _))
    }

    fn metrics(&self) -> &ExecutionPlanMetricsSet {
        self.0.metrics()
    }

    fn file_type(&self) -> &str {
        self.0.file_type()
    }

    fn fmt_extra(&self, format_type: DisplayFormatType, f: &mut Formatter) -> fmt::Result {
        self.0.fmt_extra(format_type, f)
    }

    fn supports_repartitioning(&self) -> bool {
        self.0.supports_repartitioning()
    }

    fn repartitioned(
        &self,
        partition_count: usize,
        min_file_size: usize,
        ordering: Option<LexOrdering>,
        config: &FileScanConfig,
    ) -> Result<Option<FileScanConfig>> {
        self.0.repartitioned(partition_count, min_file_size, ordering, config)
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.0.apply_expressions(visit)
    }
}

struct VerifiedOpener(Arc<dyn FileOpener>);

impl FileOpener for VerifiedOpener {
    fn open(&self, file: PartitionedFile) -> Result<FileOpenFuture> {
        let pinned_file = PinnedFile::new(file.object_meta.clone())?;
        let open_future = self.0.open(file)?;
        let verified_future = async move {
            let open_result = open_future.await;
            pinned_file.verify_version()?;
            // The end of the stream is verified too, since a truncation ends it early.
            let batches = stream::try_unfold((open_result?, pinned_file), |(mut batches, pinned_file)| async move {
                let batch = batches.next().await.transpose();
                pinned_file.verify_version()?;
                Ok(batch?.map(|batch| (batch, (batches, pinned_file))))
            });
            Ok(batches.boxed())
        };
        Ok(verified_future.boxed())
    }
}

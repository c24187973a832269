//! Corrects the Parquet scans in a physical plan.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::datasource::physical_plan::{FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_plan::ExecutionPlan;

use super::reader::PinnedReaderFactory;

/// Makes each Parquet scan in `plan` read only the listed version of its files, with sanitized metadata.
/// Serializing a plan undoes this, so an executor repeats it.
pub fn pin_scans(plan: Arc<dyn ExecutionPlan>, runtime: &RuntimeEnv) -> Result<Arc<dyn ExecutionPlan>> {
    let pin_scan = |node: Arc<dyn ExecutionPlan>| {
        let scan =
            node.downcast_ref::<DataSourceExec>().and_then(DataSourceExec::downcast_to_file_source::<ParquetSource>);
        let Some((config, source)) = scan else { return Ok(Transformed::no(node)) };
        let factory = PinnedReaderFactory {
            store: runtime.object_store(&config.object_store_url)?,
            is_local: config.object_store_url == ObjectStoreUrl::local_filesystem(),
            metadata_cache: runtime.cache_manager.get_file_metadata_cache(),
            metadata_size_hint: source.table_parquet_options().global.metadata_size_hint,
        };
        let source = source.clone().with_parquet_file_reader_factory(Arc::new(factory));
        let config = FileScanConfigBuilder::from(config.clone()).with_source(Arc::new(source)).build();
        Ok(Transformed::yes(DataSourceExec::from_data_source(config) as Arc<dyn ExecutionPlan>))
    };
    plan.transform_up(pin_scan).data()
}

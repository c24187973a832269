//! Corrects `deltalake`'s scans: it resolves columns by exact name, and trusts statistics that omit values.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, Result};
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig};
use datafusion::datasource::source::DataSourceExec;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use deltalake::delta_datafusion::DeltaScanNext;
use deltalake::kernel::Add;
use deltalake::table::state::DeltaTableState;

use super::column_resolution::ColumnResolver;
use super::log::DeltaLog;
use crate::table::schema::contains_type;

/// Some writers round the statistics of decimals to `f64`, which is exact up to this number of digits.
const MAX_EXACT_DECIMAL_PRECISION: u8 = 15;

#[derive(Debug)]
pub struct DeltaProvider {
    inner: DeltaScanNext,
    pub state: DeltaTableState,
}

impl DeltaProvider {
    /// Reads the files of `state` whose paths satisfy `is_selected`.
    pub async fn new(log: &DeltaLog, state: &DeltaTableState, is_selected: impl Fn(&str) -> bool) -> Result<Self> {
        let mut builder = DeltaScanNext::builder()
            .with_log_store(Arc::clone(&log.log_store))
            .with_eager_snapshot(state.snapshot().clone());
        let files = state.log_data();
        if !files.iter().all(|file| is_selected(&file.path())) {
            let paths = files.iter().map(|file| file.path().into_owned()).filter(|path| is_selected(path));
            builder = builder.with_adds(paths.map(|path| Add { path, ..Add::default() }));
        }
        Ok(Self { inner: builder.build().await?, state: state.clone() })
    }

    /// Whether the log's minimum and maximum bound all values of `column`. For floats, they exclude NaN.
    fn has_reliable_statistics(&self, column: &Column) -> bool {
        let is_unreliable = |data_type: &DataType| match data_type {
            DataType::Decimal128(precision, _) => {
                *precision > MAX_EXACT_DECIMAL_PRECISION
                    && !self.state.metadata().partition_columns().contains(&column.name)
            }
            other => other.is_floating(),
        };
        self.schema().field_with_name(&column.name).is_ok_and(|field| !contains_type(field.data_type(), &is_unreliable))
    }
}

#[async_trait]
impl TableProvider for DeltaProvider {
    fn schema(&self) -> SchemaRef {
        self.inner.schema()
    }

    fn table_type(&self) -> TableType {
        self.inner.table_type()
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let mut supports = self.inner.supports_filters_pushdown(filters)?;
        for (support, filter) in supports.iter_mut().zip(filters) {
            if !filter.column_refs().into_iter().all(|column| self.has_reliable_statistics(column)) {
                *support = TableProviderFilterPushDown::Unsupported;
            }
        }
        Ok(supports)
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let plan = self.inner.scan(session, projection, filters, limit).await?;
        CorrectDeltaScans::new(&self.state).optimize(plan, session.config_options())
    }

    async fn insert_into(
        &self,
        session: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        operation: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.inner.insert_into(session, input, operation).await
    }
}

/// Rewrites the file scans of one Delta table. It is an optimizer rule so that it also reaches the scans that
/// `deltalake` plans for a merge or a partial overwrite, which copy rows to new files.
#[derive(Debug)]
pub struct CorrectDeltaScans {
    uses_field_ids: bool,
}

impl CorrectDeltaScans {
    pub fn new(state: &DeltaTableState) -> Self {
        let mode = state.metadata().configuration().get("delta.columnMapping.mode");
        Self { uses_field_ids: mode.is_some_and(|mode| mode.eq_ignore_ascii_case("id")) }
    }

    fn rewrite_scan(&self, node: &dyn ExecutionPlan) -> Option<Arc<dyn ExecutionPlan>> {
        let scan = node.downcast_ref::<DataSourceExec>()?;
        let mut config = scan.data_source().downcast_ref::<FileScanConfig>()?.clone();
        let inner = config.expr_adapter_factory.take()?;
        config.expr_adapter_factory = Some(Arc::new(ColumnResolver { inner, uses_field_ids: self.uses_field_ids }));
        config.file_groups = config.file_groups.into_iter().map(mark_statistics_inexact).collect();
        Some(Arc::new(scan.clone().with_data_source(Arc::new(config))))
    }
}

/// DataFusion replaces a column by a constant if its exact minimum and maximum in a file are equal.
fn mark_statistics_inexact(mut group: FileGroup) -> FileGroup {
    for index in 0..group.len() {
        let file = &mut group[index];
        file.statistics =
            file.statistics.take().map(|statistics| Arc::new(Arc::unwrap_or_clone(statistics).to_inexact()));
    }
    group
}

impl PhysicalOptimizerRule for CorrectDeltaScans {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _config: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        plan.transform_up(|node| Ok(self.rewrite_scan(&*node).map_or(Transformed::no(node), Transformed::yes))).data()
    }

    fn name(&self) -> &str {
        "correct_delta_scans"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

//! The table that represents a step while a pipeline is planned.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::datasource::empty::EmptyTable;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;

/// An empty table with a step's schema, which counts its scans.
#[derive(Debug)]
pub struct PlaceholderTable {
    empty_table: EmptyTable,
    scan_count: AtomicUsize,
}

impl PlaceholderTable {
    pub fn new(schema: SchemaRef) -> Self {
        Self { empty_table: EmptyTable::new(schema), scan_count: AtomicUsize::new(0) }
    }

    pub fn scan_count(&self) -> usize {
        self.scan_count.load(Ordering::Relaxed)
    }
}

#[async_trait]
impl TableProvider for PlaceholderTable {
    fn schema(&self) -> SchemaRef {
        self.empty_table.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.scan_count.fetch_add(1, Ordering::Relaxed);
        self.empty_table.scan(state, projection, filters, limit).await
    }
}

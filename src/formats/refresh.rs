//! Outside a pipeline, a registered table or a view follows its files: each scan reads their current version.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use tokio::sync::Mutex;

use super::file_set::{FileSet, Selection};
use super::listing::{Listing, list_location};
use super::provider::FileProviderFactory;
use crate::error::{Error, ErrorKind, wrap_io_error};
use crate::storage::Location;

pub struct RefreshingTable {
    factory: Arc<FileProviderFactory>,
    location: Location,
    /// Defines the schema that queries are planned with.
    first_snapshot: Arc<dyn TableProvider>,
    latest: Mutex<OpenedFiles>,
}

struct OpenedFiles {
    /// From [`FileSet::compute_identity`].
    identity: String,
    snapshot: Arc<dyn TableProvider>,
}

impl RefreshingTable {
    /// `file_set` was selected from the listing of `location`, without a declared format.
    pub async fn open(factory: Arc<FileProviderFactory>, location: Location, file_set: FileSet) -> Result<Self> {
        let identity = file_set.compute_identity();
        let snapshot = factory.create_provider(&location, file_set).await?;
        let first_snapshot = Arc::clone(&snapshot);
        Ok(Self { factory, location, first_snapshot, latest: Mutex::new(OpenedFiles { identity, snapshot }) })
    }

    async fn refresh_snapshot(&self) -> Result<Arc<dyn TableProvider>> {
        let Listing::Entries(entries) = list_location(&self.location, self.factory.registry()).await? else {
            return plan_err!("the files were deleted, or became a Delta table, after the table was opened");
        };
        let file_set = match FileSet::select(&self.location, entries, None)? {
            Selection::Files(file_set) => file_set,
            Selection::Empty { reason } => return plan_err!("{reason}"),
        };
        let (identity, mut latest) = (file_set.compute_identity(), self.latest.lock().await);
        if identity != latest.identity {
            *latest = OpenedFiles { identity, snapshot: self.factory.create_provider(&self.location, file_set).await? };
        }
        Ok(Arc::clone(&latest.snapshot))
    }

    /// The index in `snapshot` of each column of this table, or `None` if one is missing or has another type.
    fn match_columns(&self, snapshot: &dyn TableProvider) -> Option<Vec<usize>> {
        let (expected, actual) = (self.schema(), snapshot.schema());
        if expected == actual {
            return Some((0..expected.fields().len()).collect());
        }
        expected.fields().iter().map(|field| actual.fields().iter().position(|other| other == field)).collect()
    }
}

#[async_trait]
impl TableProvider for RefreshingTable {
    fn schema(&self) -> SchemaRef {
        self.first_snapshot.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn get_table_definition(&self) -> Option<&str> {
        self.first_snapshot.get_table_definition()
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        self.first_snapshot.supports_filters_pushdown(filters)
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let snapshot = self.refresh_snapshot().await.map_err(|error| wrap_io_error("read", &self.location, error))?;
        let filter_references: Vec<_> = filters.iter().collect();
        let applies_same_filters = snapshot.supports_filters_pushdown(&filter_references)?
            == self.supports_filters_pushdown(&filter_references)?;
        let Some(indices) = self.match_columns(&*snapshot).filter(|_| applies_same_filters) else {
            let message = format!(
                "the columns of {} changed after the table was opened. Register the table or create the view again",
                self.location
            );
            return Err(Error::new(ErrorKind::Conflict, message).into());
        };
        let projection = match projection {
            Some(projection) => projection.iter().map(|&index| indices[index]).collect(),
            None => indices,
        };
        snapshot.scan(state, Some(&projection), filters, limit).await
    }
}

impl fmt::Debug for RefreshingTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RefreshingTable").field("location", &self.location).finish_non_exhaustive()
    }
}

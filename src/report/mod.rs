//! The HTML report of a clustering.
//!
//! `queries` calls the SQL functions, `data` holds their results, and `html` renders them.

mod data;
mod format;
mod html;
mod options;
mod queries;
mod query_result;
mod sample;
mod scatter_plot;

use std::path::Path;

use datafusion::common::Result;
use graphcluster_engine::options::{OptionSpec, OptionValue};

use crate::session::Session;
use crate::storage::{AtomicWriter, Location};

/// A report on a session's tables `edges`, `clusters` and, if it exists, `features`.
#[derive(Clone, Debug)]
pub struct Report {
    /// The page title.
    pub title: String,
    /// Values for [`Report::list_options`]. Each is passed to the SQL functions that accept it.
    pub options: Vec<(String, OptionValue)>,
}

impl Report {
    /// Returns the options that control how the tables are read.
    pub fn list_options() -> Vec<&'static OptionSpec> {
        options::list_table_options()
    }

    /// Renders a self-contained page, without external resources or scripts.
    pub async fn render_html(&self, session: &Session) -> Result<String> {
        html::render_html(&self.title, &queries::query_report_data(session, &self.options).await?)
    }

    /// Writes the page atomically: on failure, `path` is unchanged.
    pub async fn save(&self, session: &Session, path: &Path) -> Result<()> {
        let writer = AtomicWriter::new(&Location::parse(path, Path::new(""))?, session.table_opener().registry())?;
        writer.write_and_commit(self.render_html(session).await?.as_bytes()).await
    }
}

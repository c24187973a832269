//! A session with a small test graph, and assertions on its query results.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use graphcluster::datafusion::arrow::array::RecordBatch;
use graphcluster::datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use graphcluster::datafusion::common::Result;
use graphcluster::{Listener, Session, Settings};
use graphcluster_engine::METHODS;
use graphcluster_engine::options::OptionKind;

/// Timeout for events that should occur immediately, so that a broken test fails instead of hanging.
pub const TEST_TIMEOUT: Duration = Duration::from_secs(120);

/// Creates the tables `nodes` and `edges`: 120 nodes in three well-separated clusters. Node `n` is in cluster `n % 3`.
pub const GRAPH_SQL: &str = "
    CREATE TABLE nodes AS
    SELECT value AS id, 4 * (value % 3) + sin(value) AS x, 4 * ((value + 1) % 3) + cos(7 * value) AS y FROM range(120);
    CREATE TABLE edges AS
    SELECT a.value AS src, (a.value + 3 * b.value * b.value) % 120 AS dst FROM range(120) a, range(1, 5) b;";

/// Returns a table function call on the tables of [`GRAPH_SQL`] that trains until it is cancelled.
pub fn build_endless_call() -> String {
    let method = METHODS.iter().find(|method| method.name() == "r2fgc_cluster").unwrap();
    let epochs = method.options().into_iter().find(|spec| spec.name == "epochs").expect("missing option `epochs`");
    let OptionKind::Integer { max, .. } = epochs.kind else { panic!("option `epochs` must be an integer") };
    format!("r2fgc_cluster('edges', 'nodes', 3, epochs => {max})")
}

/// Records the text of each notice, and counts the calls of `progress` and `finished`.
#[derive(Default)]
pub struct RecordingListener {
    pub notices: Mutex<Vec<String>>,
    pub progress_count: AtomicUsize,
    pub finished_count: AtomicUsize,
}

impl Listener for RecordingListener {
    fn notice(&self, _function: &str, text: &str) {
        self.notices.lock().unwrap().push(text.to_owned());
    }

    fn progress(&self, _function: &str, _phase: &str, _completed: usize, _total: usize) {
        self.progress_count.fetch_add(1, Ordering::SeqCst);
    }

    fn finished(&self, _function: &str) {
        self.finished_count.fetch_add(1, Ordering::SeqCst);
    }
}

pub struct Fixture {
    pub session: Session,
    pub listener: Arc<RecordingListener>,
}

impl Fixture {
    /// Creates a session with default settings and the tables of [`GRAPH_SQL`].
    pub async fn new() -> Self {
        Self::with_settings(Settings::default(), GRAPH_SQL).await
    }

    /// Creates a session and runs `setup_sql` in it. `settings.listener` is replaced by a [`RecordingListener`].
    pub async fn with_settings(settings: Settings, setup_sql: &str) -> Self {
        let listener = Arc::new(RecordingListener::default());
        let session = Session::new(Settings { listener: Some(listener.clone()), ..settings }).unwrap();
        let fixture = Self { session, listener };
        fixture.query_rows(setup_sql).await;
        fixture
    }

    pub async fn query_batches(&self, sql: &str) -> Result<Vec<RecordBatch>> {
        self.session.sql(sql).await?.collect().await
    }

    /// Runs `sql` and formats the result with [`format_rows`]. Panics if the query fails.
    pub async fn query_rows(&self, sql: &str) -> Vec<String> {
        format_rows(&self.query_batches(sql).await.unwrap_or_else(|error| panic!("{sql}\n{error}")))
    }

    /// Like [`Self::query_rows`], but panics unless the result has exactly one row.
    pub async fn query_row(&self, sql: &str) -> String {
        let rows = self.query_rows(sql).await;
        let [row] = rows.try_into().unwrap_or_else(|rows| panic!("{sql}\nexpected one row, actual: {rows:?}"));
        row
    }

    /// Asserts that `sql` fails with a message that contains `expected`.
    pub async fn assert_error_contains(&self, sql: &str, expected: &str) {
        match self.query_batches(sql).await {
            Ok(_) => panic!("{sql}\nsucceeded, but expected an error containing: {expected}"),
            Err(error) => assert_contains(&error.to_string(), expected),
        }
    }

    /// Runs `sql` and returns its notices, one per line.
    pub async fn collect_notices(&self, sql: &str) -> String {
        self.listener.notices.lock().unwrap().clear();
        self.query_rows(sql).await;
        self.listener.notices.lock().unwrap().join("\n")
    }

    /// Runs `sql` and returns the number of table function executions.
    pub async fn count_executions(&self, sql: &str) -> usize {
        let initial_count = self.listener.finished_count.load(Ordering::SeqCst);
        self.query_rows(sql).await;
        self.listener.finished_count.load(Ordering::SeqCst) - initial_count
    }

    /// Returns the bytes currently reserved in the session's memory pool.
    pub fn get_reserved_bytes(&self) -> usize {
        self.session.context().runtime_env().memory_pool.reserved()
    }
}

/// Formats each row as its values separated by spaces, with `NULL` for nulls.
pub fn format_rows(batches: &[RecordBatch]) -> Vec<String> {
    let options = FormatOptions::default().with_null("NULL");
    let mut rows = Vec::new();
    for batch in batches {
        let formatters: Vec<_> =
            batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options).unwrap()).collect();
        rows.extend((0..batch.num_rows()).map(|row_index| {
            formatters.iter().map(|formatter| formatter.value(row_index).to_string()).collect::<Vec<_>>().join(" ")
        }));
    }
    rows
}

#[track_caller]
pub fn assert_contains(text: &str, expected: &str) {
    assert!(text.contains(expected), "expected substring: {expected}\n       actual text: {text}");
}

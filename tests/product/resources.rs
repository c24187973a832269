//! Memory reservations and cancellation.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use graphcluster::Settings;
use tempfile::TempDir;

use crate::fixture::{Fixture, GRAPH_SQL, TEST_TIMEOUT, assert_contains, build_endless_call};

async fn create_limited_fixture(memory_limit: usize) -> Fixture {
    Fixture::with_settings(Settings { memory_limit, ..Settings::default() }, GRAPH_SQL).await
}

pub async fn wait_until(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < TEST_TIMEOUT);
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

/// Writes 3,000 edges, and returns two subqueries for the last 1,000. Their scans use dynamic filters, which tighten
/// during execution.
pub async fn create_latest_edge_subqueries(fixture: &Fixture) -> (TempDir, [String; 2]) {
    let directory = tempfile::tempdir().unwrap();
    let location = format!("'{}/'", directory.path().display());
    let edges = "SELECT value AS src, value - 1 AS dst, (value - 1) / 1000 AS day FROM range(1, 3001)";
    fixture.query_rows(&format!("COPY ({edges}) TO {location} STORED AS PARQUET PARTITIONED BY (day)")).await;
    let clauses =
        ["ORDER BY day DESC LIMIT 1000", &format!("WHERE day = (SELECT max(day) FROM {location} WHERE src % 2 = 0)")];
    (directory, clauses.map(|clause| format!("(SELECT src, dst FROM {location} {clause})")))
}

#[tokio::test]
async fn out_of_core_fallback_rereads_all_input_rows() {
    let fixture = create_limited_fixture(64 << 20).await;
    let (_directory, subqueries) = create_latest_edge_subqueries(&fixture).await;
    for edges in subqueries {
        let features = "(SELECT value AS id, sin(value) AS x, value % 3 AS y FROM range(3001))";
        let notices =
            fixture.collect_notices(&format!("SELECT * FROM r2fgc_cluster({edges}, {features}, 3, epochs => 1)")).await;
        let (in_memory, out_of_core) =
            notices.split_once("does not fit in memory").expect("expected a fallback to out-of-core execution");
        assert_contains(in_memory, "1,000 distinct edges");
        assert_contains(out_of_core, "1,000 distinct edges");
    }
}

#[tokio::test]
async fn training_memory_error_reports_estimate_and_limit() {
    let fixture = create_limited_fixture(100 << 10).await;
    let query = "SELECT * FROM r2fgc_cluster('edges', 'nodes', 3)";
    fixture.assert_error_contains(query, "r2fgc_cluster: training needs an estimated").await;
    fixture.assert_error_contains(query, "but the memory limit is 100.0 KiB").await;
    assert_eq!(fixture.get_reserved_bytes(), 0);
}

#[tokio::test]
async fn rejects_oversized_input_while_streaming() {
    let fixture = create_limited_fixture(4 << 20).await;
    let huge_range = "FROM range(1000000000000)";
    for tables in [
        format!("(SELECT value AS src, 0 AS dst {huge_range}), 'nodes'"),
        format!("'edges', (SELECT value AS id {huge_range})"),
    ] {
        fixture
            .assert_error_contains(
                &format!("SELECT * FROM graph_cluster({tables}, 3)"),
                "the input alone needs at least",
            )
            .await;
    }
}

#[tokio::test]
async fn keeps_wide_sparse_features_sparse() {
    // 23 MiB as dense floats.
    let wide_features =
        "SELECT value AS id, array_concat([value::FLOAT], array_repeat(0::FLOAT, 1999)) AS list FROM range(3000)";
    let fixture = create_limited_fixture(1 << 20).await;
    fixture
        .assert_error_contains(&format!("SELECT * FROM graph_cluster('edges', ({wide_features}), 3)"), "training needs")
        .await;
}

#[tokio::test]
async fn view_query_releases_memory() {
    let fixture = Fixture::new().await;
    fixture
        .query_rows("CREATE VIEW clusters AS SELECT * FROM graph_cluster('edges', 'nodes', 3); SELECT * FROM clusters")
        .await;
    assert_eq!(fixture.get_reserved_bytes(), 0);
}

#[tokio::test]
async fn dropping_query_cancels_training() {
    let fixture = Fixture::new().await;
    let query = format!("SELECT * FROM {}", build_endless_call());
    tokio::select! {
        _ = fixture.query_rows(&query) => panic!("the query finished before it was cancelled"),
        () = wait_until(|| fixture.listener.progress_count.load(Ordering::SeqCst) > 20) => {}
    }
    // The training thread holds the reservation until it returns.
    wait_until(|| fixture.get_reserved_bytes() == 0).await;
    assert_eq!(fixture.listener.finished_count.load(Ordering::SeqCst), 1);
}

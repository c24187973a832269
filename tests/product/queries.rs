//! The clustering functions inside larger queries.

use futures::future::join_all;
use graphcluster::Settings;
use graphcluster_engine::METHODS;

use crate::fixture::{Fixture, GRAPH_SQL, assert_contains, format_rows};
use crate::resources::create_latest_edge_subqueries;

#[tokio::test]
async fn every_method_recovers_separated_clusters() {
    let fixture = Fixture::new().await;
    for method in METHODS {
        let query = format!(
            "SELECT count(*), count(DISTINCT node_id), cluster_accuracy(id % 3, cluster_id) > 0.95,
                    bool_and(confidence BETWEEN 0 AND 1), min(arrow_typeof(cluster_id)), min(arrow_typeof(confidence))
             FROM {}('edges', 'nodes', 3) JOIN nodes ON id = node_id",
            method.name()
        );
        assert_eq!(fixture.query_row(&query).await, "120 120 true true Int32 Float32", "{}", method.name());
    }
}

#[tokio::test]
async fn graph_cluster_selects_k_when_omitted() {
    let query = "SELECT count(DISTINCT cluster_id) FROM graph_cluster('edges', 'nodes', {'seed': 1})";
    assert_eq!(Fixture::new().await.query_row(query).await, "3");
}

#[tokio::test]
async fn list_columns_align_across_batches() {
    let query = "
        SET datafusion.execution.batch_size = 7;
        SELECT count(*), bool_and(cardinality(probabilities) = 3), bool_and(cardinality(embedding) > 0),
               bool_and(probabilities[cluster_id + 1] = array_max(probabilities))
        FROM graph_cluster('edges', 'nodes', 3, probabilities => true, embedding => true)";
    assert_eq!(Fixture::new().await.query_row(query).await, "120 true true true");
}

#[tokio::test]
async fn distinguishes_calls_with_different_k() {
    let query = "SELECT (SELECT max(cluster_id) FROM graph_cluster('edges', 'nodes', 2)) AS a,
                        (SELECT max(cluster_id) FROM graph_cluster('edges', 'nodes', 3)) AS b";
    assert_eq!(Fixture::new().await.query_row(query).await, "1 2");
}

#[tokio::test]
async fn distinguishes_calls_with_different_scans() {
    let count_entries = |end| {
        format!("(SELECT count(*) FROM normalized_adjacency((SELECT value AS src, -1 AS dst FROM range({end}))))")
    };
    assert_eq!(
        Fixture::new().await.query_row(&format!("SELECT {} AS a, {} AS b", count_entries(4), count_entries(8))).await,
        "13 25"
    );
}

#[tokio::test]
async fn executes_equivalent_calls_once() {
    let fixture = Fixture::new().await;
    let call = "graph_cluster('edges', (SELECT * FROM nodes WHERE x < 99), 3)";
    fixture.query_rows(&format!("CREATE VIEW clusters AS SELECT * FROM {call}")).await;
    for query in [
        &format!("WITH c AS (SELECT * FROM {call}) SELECT a.confidence FROM c a JOIN c b USING (node_id)"),
        &format!("SELECT node_id FROM {call} UNION ALL SELECT cluster_id FROM {call}"),
        "SELECT * FROM clusters WHERE confidence >= (SELECT avg(confidence) FROM clusters)",
    ] {
        assert_eq!(fixture.count_executions(query).await, 1, "{query}");
    }
    let sampled = "SELECT * FROM normalized_adjacency((SELECT * FROM edges WHERE random() < 0.5))";
    assert_eq!(fixture.count_executions(&format!("{sampled} UNION ALL {sampled}")).await, 2);
    assert_eq!(
        fixture.count_executions(&format!("WITH c AS ({sampled}) SELECT * FROM c UNION ALL SELECT * FROM c")).await,
        1
    );
}

#[tokio::test]
async fn view_and_data_frame_recompute_results() {
    let fixture = Fixture::new().await;
    fixture.query_rows("CREATE VIEW entries AS SELECT count(*) FROM normalized_adjacency('edges')").await;
    let frame = fixture.session.sql("SELECT * FROM entries").await.unwrap();
    let mut open_stream = frame.clone().execute_stream().await.unwrap();
    let first_batch = futures::TryStreamExt::try_next(&mut open_stream).await.unwrap().unwrap();
    assert_eq!(format_rows(&[first_batch]), ["1080"]);
    fixture.query_rows("INSERT INTO edges VALUES (0, 1)").await;
    assert_eq!(fixture.query_row("SELECT * FROM entries").await, "1082");
    assert_eq!(format_rows(&frame.collect().await.unwrap()), ["1082"]);
}

#[tokio::test]
async fn reads_recursive_cte_only_from_outside() {
    let fixture = Fixture::new().await;
    let call = "normalized_adjacency((SELECT n AS src, n + 1 AS dst FROM r WHERE n < 4))";
    let build_query =
        |step: &str| format!("WITH RECURSIVE r AS (SELECT 1 AS n UNION ALL {step}) SELECT count(*) FROM {call}");
    assert_eq!(fixture.query_row(&build_query("SELECT n + 1 FROM r WHERE n < 9")).await, "10");
    fixture
        .assert_error_contains(
            &build_query(&format!("SELECT src FROM {call}")),
            "cannot read the recursive CTE that contains the call",
        )
        .await;
}

#[tokio::test]
async fn preserves_sort_under_offset() {
    let last_edges = "(SELECT * FROM edges ORDER BY src DESC OFFSET 476)";
    let query = format!("SELECT max(src) FROM normalized_adjacency({last_edges})");
    assert_eq!(Fixture::new().await.query_row(&query).await, "48");
}

#[tokio::test]
async fn recursive_query_rereads_all_input_rows() {
    let fixture = Fixture::new().await;
    let (_directory, subqueries) = create_latest_edge_subqueries(&fixture).await;
    let entries = format!("SELECT count(*) AS entries FROM normalized_adjacency({})", subqueries[0]);
    let query = format!(
        "WITH RECURSIVE r AS (SELECT 0 AS n, 0 AS entry_count UNION ALL SELECT n + 1, entries FROM r, ({entries}) WHERE n < 3)
         SELECT count(*), min(entry_count), max(entry_count) FROM r WHERE n > 0"
    );
    assert_eq!(fixture.query_row(&query).await, "3 3001 3001");
}

#[tokio::test]
async fn create_table_and_copy_store_same_rows() {
    let fixture = Fixture::new().await;
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("clusters.parquet").display().to_string();
    let select = "SELECT * FROM graph_cluster('edges', 'nodes', 3)";
    assert_eq!(
        fixture.query_row(&format!("CREATE TABLE stored AS {select}; COPY ({select}) TO '{path}'")).await,
        "120"
    );
    let stored = fixture.query_rows("SELECT * FROM stored ORDER BY 1").await;
    assert_eq!(fixture.query_rows(&format!("SELECT * FROM '{path}' ORDER BY 1")).await, stored);

    let failing = "SET datafusion.execution.batch_size = 10; COPY (SELECT 1 / (900 - value) FROM range(999))";
    fixture.assert_error_contains(&format!("{failing} TO '{path}'"), "Divide by zero").await;
    assert_eq!(fixture.query_rows(&format!("SELECT * FROM '{path}' ORDER BY 1")).await, stored);
    assert_eq!(
        fixture
            .query_row(&format!("COPY (SELECT * FROM stored WHERE false) TO '{path}'; SELECT count(*) FROM '{path}'"))
            .await,
        "0"
    );
    assert_eq!(directory.path().read_dir().unwrap().count(), 1);
}

#[tokio::test]
async fn explain_skips_training_and_analyze_shows_metrics() {
    let fixture = Fixture::new().await;
    let select = "SELECT * FROM graph_cluster('edges', 'nodes', 3)";
    assert_eq!(fixture.count_executions(&format!("EXPLAIN {select}")).await, 0);
    let analysis = fixture.query_row(&format!("EXPLAIN ANALYZE {select}")).await;
    let line = analysis.lines().find(|line| line.contains("GraphExec")).unwrap();
    for expected in ["reading_time=", "building_the_graph_time=", "output_rows=120", "120 nodes in 'nodes'"] {
        assert_contains(line, expected);
    }
    assert!(line.matches("_time=").count() > 2, "the engine's phases are missing: {line}");
}

/// Duplicate weighted edges, and scalar, categorical and partly sparse list features.
const MIXED_SQL: &str = "
    CREATE VIEW weighted AS SELECT src, dst, 1 / (1.0 + src + r.value) AS weight FROM edges, range(3) r;
    CREATE VIEW mixed AS
    SELECT *, 'kind ' || (id % 5) AS kind, CASE WHEN id < 60 THEN [0, 0, 0, x] ELSE [x, y, x * y, 1] END AS list FROM nodes;";

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn results_ignore_row_order_partitioning_and_concurrency() {
    let shuffle_rows = |table| format!("SELECT * FROM {table} ORDER BY random() LIMIT 9999");
    let ordered_sql = format!(
        "{GRAPH_SQL} {MIXED_SQL} CREATE TABLE e AS SELECT * FROM weighted; CREATE TABLE f AS SELECT * FROM mixed"
    );
    let shuffled_sql = format!(
        "{GRAPH_SQL} {MIXED_SQL} SET datafusion.execution.batch_size = 11; CREATE TABLE e AS {}; CREATE TABLE f AS {}",
        shuffle_rows("weighted"),
        shuffle_rows("mixed")
    );
    let ordered = Fixture::with_settings(Settings { partitions: 1, ..Settings::default() }, &ordered_sql).await;
    let shuffled = Fixture::with_settings(Settings { partitions: 5, ..Settings::default() }, &shuffled_sql).await;
    let queries =
        METHODS.iter().map(|method| format!("SELECT * FROM {}('e', 'f', 3, embedding => true)", method.name()));
    let queries: Vec<_> = queries.collect();
    let concurrent_rows = join_all(queries.iter().map(|query| shuffled.query_rows(query))).await;
    for (query, rows) in queries.iter().zip(concurrent_rows) {
        assert_eq!(rows, ordered.query_rows(query).await, "{query}");
    }
}

/// The region column forms three well-separated groups that are independent of the payment edges.
#[tokio::test]
async fn ignores_category_uncorrelated_with_edges() {
    let fixture = Fixture::with_settings(Settings::default(), include_str!("../../examples/tables.sql")).await;
    for name in METHODS.iter().map(|method| method.name()) {
        let call = format!("{name}('payments', 'customers', 4, weight => 'amount')");
        let query = format!("SELECT cluster_accuracy(kind, cluster_id) FROM {call} JOIN known_kinds ON id = node_id");
        let accuracy: f64 = fixture.query_row(&query).await.parse().unwrap();
        assert!(accuracy > 0.95, "{name}: {accuracy}");
    }
}

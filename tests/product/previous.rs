//! The option `previous` of the clustering functions.

use graphcluster::Settings;
use graphcluster_engine::METHODS;

use crate::fixture::{Fixture, GRAPH_SQL, assert_contains};

/// Creates the table `yesterday`, which assigns the three groups to cluster ids that a new fit would not produce.
async fn create_previous_fixture() -> Fixture {
    let yesterday = "CREATE TABLE yesterday AS SELECT id AS node_id, [7, 2, 40][id % 3 + 1] AS cluster_id FROM nodes";
    Fixture::with_settings(Settings::default(), &format!("{GRAPH_SQL} {yesterday}")).await
}

const EXPECTED_COUNTS: [&str; 3] = ["0 7 40", "1 2 40", "2 40 40"];

/// Builds a query that counts the nodes for each pair of true group and cluster.
fn build_count_query(call: &str) -> String {
    format!("SELECT node_id % 3, cluster_id, count(*) FROM {call} GROUP BY 1, 2 ORDER BY 1, 2")
}

#[tokio::test]
async fn each_method_keeps_previous_ids() {
    let fixture = create_previous_fixture().await;
    for method in METHODS {
        let call = format!("{}('edges', 'nodes', 3, previous => 'yesterday')", method.name());
        assert_eq!(fixture.query_rows(&build_count_query(&call)).await, EXPECTED_COUNTS, "{call}");
    }
    assert_eq!(
        fixture.query_rows(&build_count_query("graph_cluster('edges', NULL, 3, previous => 'yesterday')")).await,
        EXPECTED_COUNTS
    );
}

#[tokio::test]
async fn accepts_each_table_argument_form() {
    let fixture = create_previous_fixture().await;
    let directory = tempfile::tempdir().unwrap();
    let path = format!("'{}'", directory.path().join("yesterday.parquet").display());
    fixture.query_rows(&format!("COPY yesterday TO {path}")).await;
    let tables = ["'yesterday'", "'local'", &path, "(SELECT * FROM yesterday WHERE node_id > 5)"];
    let forms = tables.map(|table| [format!("previous => {table}"), format!("{{'Previous': {table}}}")]);
    let struct_forms = ["{'seed': 1, 'previous': 'local'}", "named_struct('previous', 'yester' || 'day')"];
    for option in forms.as_flattened().iter().map(String::as_str).chain(struct_forms) {
        let query = build_count_query(&format!("graph_cluster('edges', 'nodes', 3, {option})"));
        assert_eq!(
            fixture.query_rows(&format!("WITH local AS (SELECT * FROM yesterday) {query}")).await,
            EXPECTED_COUNTS,
            "{option}"
        );
    }
    for (options, expected) in [
        ("previous => 'yesterday', {'previous': 'yesterday'}", "previous is given twice"),
        ("previous => 'yesterday', named_struct('previous', 'yesterday')", "previous is given twice"),
        ("'yesterday'", "'yesterday' is one argument too many"),
        ("previous => 'yesterdy'", "Did you mean 'yesterday'?"),
        ("previos => 'yesterday'", "Did you mean 'previous'?"),
    ] {
        let query = format!("SELECT * FROM graph_cluster('edges', 'nodes', 3, {options})");
        fixture.assert_error_contains(&query, expected).await;
    }
}

#[tokio::test]
async fn is_a_plan_input_and_part_of_the_cache_key() {
    let fixture = create_previous_fixture().await;
    let plan = fixture
        .query_rows("EXPLAIN SELECT * FROM graph_cluster('edges', 'nodes', 3, previous => 'yesterday')")
        .await
        .concat();
    assert_contains(&plan, "graph_cluster('edges', 'nodes', 3, previous => 'yesterday'");
    assert_eq!(plan.matches("DataSourceExec").count(), 3, "{plan}");
    let build_max_query = |option| format!("(SELECT max(cluster_id) FROM graph_cluster('edges', 'nodes', 3{option}))");
    let query = format!(
        "SELECT {0} AS a, {0} AS b, {1} AS c",
        build_max_query(", previous => 'yesterday'"),
        build_max_query("")
    );
    assert_eq!((fixture.query_row(&query).await.as_str(), fixture.count_executions(&query).await), ("40 40 2", 2));
}

#[tokio::test]
async fn ignores_empty_and_rejects_invalid_previous() {
    let fixture = create_previous_fixture().await;
    let build_fit_query =
        |previous: &str| format!("SELECT * FROM graph_cluster('edges', 'nodes', 3, previous => {previous})");
    let expected = fixture.query_rows("SELECT * FROM graph_cluster('edges', 'nodes', 3)").await;
    for empty in
        ["NULL", "(SELECT * FROM yesterday WHERE false)", "(SELECT node_id, NULL AS cluster_id FROM yesterday)"]
    {
        assert_eq!(fixture.query_rows(&build_fit_query(empty)).await, expected, "{empty}");
    }
    let disjoint_table = "(SELECT node_id + 500 AS node_id, cluster_id FROM yesterday)";
    let query = build_fit_query(disjoint_table);
    fixture
        .assert_error_contains(&query, "the previous subquery shares no id with 'nodes': it has ids such as 500")
        .await;
    let query = build_fit_query("(SELECT node_id, 'a' AS cluster_id FROM yesterday)");
    fixture.assert_error_contains(&query, "must hold integers, since").await;
    let query = build_fit_query("(SELECT node_id, 3000000000 AS cluster_id FROM yesterday)");
    fixture.assert_error_contains(&query, "the cluster_id 3000000000, but").await;
}

#[tokio::test]
async fn keeps_ids_when_nodes_and_k_change() {
    let fixture = create_previous_fixture().await;
    // Group 2 is new, as are twelve nodes of the others, and all nodes of cluster 90 were removed.
    let previous = "(SELECT * FROM yesterday WHERE cluster_id < 40 AND node_id >= 18 UNION ALL SELECT 777, 90)";
    let call = format!("graph_cluster('edges', 'nodes', 3, previous => {previous})");
    assert_eq!(fixture.query_rows(&build_count_query(&call)).await, ["0 7 40", "1 2 40", "2 91 40"]);
    assert_contains(
        &fixture.collect_notices(&build_count_query(&call)).await,
        "has no cluster for 52 nodes of 'nodes', and has 1 node missing from",
    );

    let build_ids_query = |k| {
        format!(
            "SELECT DISTINCT cluster_id FROM graph_cluster('edges', 'nodes', {k}, previous => 'yesterday') ORDER BY 1"
        )
    };
    assert_eq!(fixture.query_rows(&build_ids_query(4)).await, ["2", "7", "40", "41"]);
    let cluster_ids = fixture.query_rows(&build_ids_query(2)).await;
    assert!(
        cluster_ids.len() == 2 && cluster_ids.iter().all(|id| ["2", "7", "40"].contains(&id.as_str())),
        "{cluster_ids:?}"
    );
}

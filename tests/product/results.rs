//! `cluster_quality`, `cluster_links` and `cluster_changes`, and the tables of assignments that they read.

use graphcluster::Settings;

use crate::fixture::{Fixture, GRAPH_SQL, assert_contains};

/// Two triangles that one edge joins, and a node without edges.
const TRIANGLES_SQL: &str = "
    CREATE TABLE edges (src VARCHAR, dst VARCHAR, amount INT) AS VALUES
        ('a', 'b', 1), ('b', 'a', 2), ('b', 'c', 1), ('c', 'a', 1), ('c', 'c', 9), ('c', 'd', 4),
        ('d', 'e', 1), ('e', 'f', 1), ('f', 'd', 1);
    CREATE TABLE assignments (node_id VARCHAR, cluster_id INT) AS VALUES
        ('a', 5), ('b', 5), ('c', 5), ('d', -1), ('e', -1), ('f', -1), ('g', 9);";

async fn create_triangles_fixture() -> Fixture {
    Fixture::with_settings(Settings::default(), TRIANGLES_SQL).await
}

fn build_quality_query(arguments: &str) -> String {
    format!("SELECT cluster_id, size, round(conductance, 4), round(modularity, 4) FROM cluster_quality({arguments})")
}

#[tokio::test]
async fn computes_quality_and_links() {
    let fixture = create_triangles_fixture().await;
    // Seven edges, and a volume of 7 on each side: 1/7, and 3/7 - 1/4.
    let unweighted = ["-1 3 0.1429 0.1786", "5 3 0.1429 0.1786", "9 1 NULL 0.0"];
    assert_eq!(fixture.query_rows(&build_quality_query("'edges', 'assignments'")).await, unweighted);
    // A weight of 11, with volumes of 10 and 12: 4/10, 3/11 - (10/22)², and 4/11 - (12/22)².
    let weighted = ["-1 3 0.4 0.0661", "5 3 0.4 0.0661", "9 1 NULL 0.0"];
    assert_eq!(fixture.query_rows(&build_quality_query("'edges', 'assignments', weight => 'amount'")).await, weighted);
    assert_eq!(
        fixture.query_rows("SELECT * FROM cluster_links('edges', 'assignments', weight => 'amount')").await,
        ["-1 -1 3 3.0", "-1 5 1 4.0", "5 -1 1 4.0", "5 5 3 4.0"]
    );
    let without_edges = ["-1 3 NULL NULL", "5 3 NULL NULL", "9 1 NULL NULL"];
    assert_eq!(
        fixture.query_rows(&build_quality_query("(SELECT * FROM edges LIMIT 0), 'assignments'")).await,
        without_edges
    );
}

#[tokio::test]
async fn quality_matches_reference_sql_in_any_row_order() {
    let script = "
        CREATE TABLE edges AS SELECT value * 7 % 101 AS src, value * value % 97 AS dst, 1 + value % 5 AS weight FROM range(900);
        CREATE TABLE assignments AS SELECT value AS id, CASE WHEN value < 70 THEN 0 ELSE value % 4 END AS cluster_id FROM range(101)";
    let fixture = Fixture::with_settings(Settings { partitions: 3, ..Settings::default() }, script).await;
    let expected = fixture
        .query_rows(
            "WITH summed AS (SELECT src, dst, sum(weight) AS w FROM edges WHERE src <> dst GROUP BY ALL),
             symmetric_edges AS (SELECT src, dst, max(w)::DOUBLE AS w
                      FROM (SELECT * FROM summed UNION ALL SELECT dst, src, w FROM summed) GROUP BY ALL),
             sums AS (SELECT a.cluster_id, sum(w) AS volume, sum(CASE WHEN a.cluster_id <> b.cluster_id THEN w END) AS cut
                      FROM symmetric_edges JOIN assignments a ON a.id = src JOIN assignments b ON b.id = dst GROUP BY ALL)
             SELECT cluster_id, size, round(cut / least(volume, total - volume), 4),
                    round((volume - cut) / total - power(volume / total, 2), 4)
             FROM sums JOIN (SELECT cluster_id, count(*) AS size FROM assignments GROUP BY ALL) USING (cluster_id),
                  (SELECT sum(w) AS total FROM symmetric_edges)
             ORDER BY cluster_id",
        )
        .await;
    assert_eq!(expected.len(), 4);
    assert_eq!(fixture.query_rows(&build_quality_query("'edges', 'assignments'")).await, expected);
    let shuffled =
        "(SELECT * FROM edges ORDER BY random() LIMIT 900), (SELECT * FROM assignments ORDER BY random() LIMIT 101)";
    assert_eq!(
        fixture.query_rows(&format!("SELECT * FROM cluster_quality({shuffled})")).await,
        fixture.query_rows("SELECT * FROM cluster_quality('edges', 'assignments')").await
    );
}

#[tokio::test]
async fn counts_edges_of_unassigned_nodes() {
    let fixture = create_triangles_fixture().await;
    let unassigned = "'edges', (SELECT node_id, nullif(cluster_id, -1) AS cluster_id FROM assignments)";
    let incomplete = "'edges', (SELECT * FROM assignments WHERE cluster_id > 0)";
    let expected = ["5 3 0.1429 0.1786", "9 1 NULL 0.0"];
    assert_eq!(fixture.query_rows(&build_quality_query(unassigned)).await, expected);
    assert_contains(
        &fixture.collect_notices(&build_quality_query(unassigned)).await,
        "4 nodes in 2 clusters of the clusters subquery, by node_id; 3 with",
    );
    assert_eq!(
        fixture.query_rows(&format!("SELECT * FROM cluster_links({unassigned})")).await,
        ["5 5 3 3.0", "5 NULL 1 1.0"]
    );

    let expected_error = "4 of 9 edges in 'edges' reference node ids missing from the clusters subquery";
    fixture.assert_error_contains(&build_quality_query(incomplete), expected_error).await;
    assert_eq!(
        fixture.query_rows(&build_quality_query(&format!("{incomplete}, unknown_nodes => 'keep'"))).await,
        expected
    );
    assert_eq!(
        fixture.query_rows(&build_quality_query(&format!("{incomplete}, unknown_nodes => 'drop'"))).await,
        ["5 3 NULL 0.0", "9 1 NULL 0.0"]
    );
}

#[tokio::test]
async fn preserves_cluster_type_and_infers_id_column() {
    let fixture = create_triangles_fixture().await;
    for data_type in ["Int8", "UInt64", "Int64", "Utf8", "Utf8View"] {
        let table = format!(
            "(SELECT arrow_cast(cluster_id + 1, '{data_type}') AS \"Cluster_ID\", node_id AS user_id FROM assignments)"
        );
        let query = format!(
            "SELECT arrow_typeof(cluster_id), cluster_id FROM cluster_quality('edges', {table}) WHERE size = 1"
        );
        assert_eq!(fixture.query_row(&query).await, format!("{data_type} 10"));
    }
    let ambiguous = "'edges', (SELECT node_id AS person, 'x' AS note, cluster_id FROM assignments)";
    let expected_error = "its columns are person, note. Set id => '...'";
    fixture.assert_error_contains(&build_quality_query(ambiguous), expected_error).await;
    assert_eq!(fixture.query_rows(&build_quality_query(&format!("{ambiguous}, id => 'person'"))).await.len(), 3);
    let expected_error = "option 'id' names the column 'person', which is missing from 'assignments'";
    fixture.assert_error_contains(&build_quality_query("'edges', 'assignments', id => 'person'"), expected_error).await;
}

#[tokio::test]
async fn rejects_invalid_assignment_table() {
    let fixture = Fixture::with_settings(
        Settings::default(),
        &format!("{GRAPH_SQL} CREATE TABLE assignments AS SELECT id, 0 AS cluster_id FROM nodes"),
    )
    .await;
    for (table, expected) in [
        ("'nodes'", "'nodes' has no column cluster_id; its columns are id, x, y."),
        ("(SELECT cluster_id FROM assignments)", "needs a column node_id in addition to cluster_id"),
        ("(SELECT id, 0.5 AS cluster_id FROM nodes)", "must hold integers or strings, but is Float64"),
        ("(SELECT * FROM assignments UNION ALL SELECT 7, 1)", "the id 7 is in more than one row"),
        ("(SELECT nullif(id, 7) AS id, cluster_id FROM assignments)", "has a NULL id"),
        ("(SELECT id::VARCHAR AS id, cluster_id FROM assignments)", "holds integers, but column 'id' of the"),
        ("(SELECT id::DOUBLE AS id, cluster_id FROM assignments)", "ids must be integers, strings or binary"),
        ("3", "must be a table's name in quotes"),
    ] {
        for call in [
            "cluster_quality('edges', ",
            "cluster_links('edges', ",
            "cluster_profile('nodes', ",
            "cluster_changes('assignments', ",
            "graph_cluster('edges', 'nodes', 3, previous => ",
        ] {
            fixture.assert_error_contains(&format!("SELECT * FROM {call}{table})"), expected).await;
        }
    }
    let expected_error = "before must be a table, but is NULL";
    fixture.assert_error_contains("SELECT * FROM cluster_changes(NULL, 'assignments')", expected_error).await;
    assert_eq!(fixture.get_reserved_bytes(), 0);
}

#[tokio::test]
async fn changes_match_full_join() {
    let script = "
        CREATE TABLE monday AS SELECT value::INT AS id, nullif(value % 5, 4) AS cluster_id FROM range(300);
        CREATE TABLE tuesday AS SELECT value AS node_id, nullif(value * value % 7, 2)::SMALLINT AS cluster_id FROM range(399, 39, -1)";
    let fixture = Fixture::with_settings(Settings::default(), script).await;
    let expected = fixture
        .query_rows(
            "SELECT m.cluster_id, t.cluster_id, count(*) FROM monday m FULL JOIN tuesday t ON id = node_id
             WHERE coalesce(m.cluster_id, t.cluster_id) IS NOT NULL GROUP BY 1, 2 ORDER BY 1, 2",
        )
        .await;
    assert!(expected.iter().any(|row| row.starts_with("NULL")) && expected.iter().any(|row| row.contains(" NULL")));
    assert_eq!(
        fixture.query_rows("SELECT old_cluster, new_cluster, nodes FROM cluster_changes('monday', 'tuesday')").await,
        expected
    );
    let empty_before_query =
        "SELECT count(old_cluster), sum(nodes) FROM cluster_changes((SELECT * FROM monday LIMIT 0), 'monday')";
    assert_eq!(fixture.query_row(empty_before_query).await, "0 240");
    let disjoint_query = "SELECT * FROM cluster_changes('monday', (SELECT id + 1000 AS id, cluster_id FROM monday))";
    assert_contains(
        &fixture.collect_notices(disjoint_query).await,
        "Warning: 'monday' and the after subquery share no id.",
    );
}

#[tokio::test]
async fn rejects_assignments_above_memory_limit() {
    let fixture = Fixture::with_settings(Settings { memory_limit: 4 << 20, ..Settings::default() }, GRAPH_SQL).await;
    let oversized_table = "(SELECT value AS id, 0 AS cluster_id FROM range(1000000000000))";
    let expected_error = "the input alone needs at least";
    fixture
        .assert_error_contains(&format!("SELECT * FROM cluster_quality('edges', {oversized_table})"), expected_error)
        .await;
    assert_eq!(fixture.get_reserved_bytes(), 0);
}

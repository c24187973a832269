//! `knn_graph`.

use graphcluster::Settings;

use crate::fixture::{Fixture, assert_contains};

/// Builds a brute-force query for the 5 nearest neighbours of the nodes with id < 120. `distance` compares rows `a` and `b`.
fn build_reference_query(distance: &str) -> String {
    format!(
        "SELECT src, dst FROM (
             SELECT *, row_number() OVER (PARTITION BY src ORDER BY distance) AS rank
             FROM (SELECT a.id AS src, b.id AS dst, {distance} AS distance
                   FROM nodes a, nodes b WHERE a.id < 120 AND a.id <> b.id))
         WHERE rank <= 5 ORDER BY 1, 2"
    )
}

fn build_knn_query(columns: &str, options: &str) -> String {
    format!("SELECT src, dst FROM knn_graph((SELECT {columns} FROM nodes), 5{options}) WHERE src < 120 ORDER BY 1, 2")
}

const EUCLIDEAN: &str = "pow(a.x - b.x, 2) + pow(a.y - b.y, 2)";
const POINTS_SQL: &str = "SELECT value AS id, sin(value * value) AS x, 3 * cos(value * sqrt(value)) AS y FROM range";

async fn create_points_fixture(node_count: usize) -> Fixture {
    Fixture::with_settings(Settings::default(), &format!("CREATE TABLE nodes AS {POINTS_SQL}({node_count})")).await
}

#[tokio::test]
async fn exact_search_matches_brute_force() {
    let fixture = create_points_fixture(120).await;
    let cosine = "-(a.x * b.x + a.y * b.y) / sqrt(b.x * b.x + b.y * b.y)";
    for (columns, options, distance) in [
        ("id, [x, y] AS v", "", EUCLIDEAN),
        ("id, x, y", ", scale => false", EUCLIDEAN),
        ("id, x, y", ", scale => false, column_weights => {'x': 3}", "9 * pow(a.x - b.x, 2) + pow(a.y - b.y, 2)"),
        ("id, [x, y] AS v", ", metric => 'cosine'", cosine),
    ] {
        assert_eq!(
            fixture.query_rows(&build_knn_query(columns, options)).await,
            fixture.query_rows(&build_reference_query(distance)).await,
            "{options}"
        );
    }
}

#[tokio::test]
async fn approximate_search_has_high_recall() {
    let fixture = create_points_fixture(20_500).await;
    let query = format!("CREATE TABLE actual AS {}", build_knn_query("id, [x, y] AS v", ""));
    assert_contains(&fixture.collect_notices(&query).await, "The search is approximate");
    let actual = fixture.query_rows("SELECT * FROM actual").await;
    let expected = fixture.query_rows(&build_reference_query(EUCLIDEAN).replace("a.id < 120", "a.id < 40")).await;
    assert!(expected.len() == 200 && expected.iter().filter(|pair| actual.contains(pair)).count() >= 190);
}

#[tokio::test]
async fn is_invariant_to_units_and_row_order() {
    let fixture = create_points_fixture(120).await;
    let expected = fixture.query_rows(&build_knn_query("id, x, y", "")).await;
    assert_eq!(fixture.query_rows(&build_knn_query("id, 1e9 * x AS x, y", "")).await, expected);
    let shuffled = build_knn_query("y, x, id", "").replace("FROM nodes", "FROM nodes ORDER BY x LIMIT 999");
    assert_eq!(fixture.query_rows(&shuffled).await, expected);
}

#[tokio::test]
async fn weight_is_half_at_median_distance() {
    let query = "WITH f(id, v) AS (VALUES ('a', [0]), ('b', [1]), ('c', [3]), ('d', [5]), ('e', [9]))
                 SELECT * FROM knn_graph('f', 1)";
    assert_eq!(Fixture::new().await.query_rows(query).await, ["a b 0.8", "b a 0.8", "c b 0.5", "d c 0.5", "e d 0.2"]);
}

#[tokio::test]
async fn uses_cosine_for_sparse_maps() {
    let terms =
        "(SELECT id, map([100 * (id % 3), 100 * (id % 3) + 1 + id % 19], [3 + id, 1 + id]) AS terms FROM nodes)";
    let query = format!("SELECT count(*), bool_and(src % 3 = dst % 3) FROM knn_graph({terms}, 4)");
    let fixture = Fixture::new().await;
    assert_eq!(fixture.query_row(&query).await, "480 true");
    assert_contains(&fixture.collect_notices(&query).await, "by cosine");
}

#[tokio::test]
async fn output_is_valid_clustering_input() {
    let query = "SELECT cluster_accuracy(node_id % 3, cluster_id)
                 FROM graph_cluster((SELECT * FROM knn_graph('nodes', 10)), 'nodes', 3)";
    assert_eq!(Fixture::new().await.query_row(query).await, "1.0");
}

#[tokio::test]
async fn rejects_invalid_arguments() {
    let fixture = Fixture::new().await;
    for (arguments, expected) in [
        ("'nodes', 0", "neighbors must be an integer from 1 to 1000, but is 0"),
        ("'nodes', 120", "below the number of nodes, 120, but is 120"),
        ("NULL, 3", "features must be a table, but is NULL"),
        ("(SELECT id FROM nodes), 3", "there are no features to compare the nodes by"),
        ("(SELECT id, 1 AS one FROM nodes), 3", "no feature varies"),
        ("(SELECT id, [0, 0] AS v FROM nodes), 3, metric => 'cosine'", "Set metric to 'euclidean'"),
        ("'nodes', 3, metric => 'manhattan'", "'euclidean'"),
    ] {
        fixture.assert_error_contains(&format!("SELECT * FROM knn_graph({arguments})"), expected).await;
    }
}

//! Column selection and row validation of edge tables, tested through `normalized_adjacency`.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::fixture::{Fixture, assert_contains};

fn build_adjacency_query(columns: &str, rows: &str, options: &str) -> String {
    format!("WITH e({columns}) AS (VALUES {rows}) SELECT * FROM normalized_adjacency('e'{options})")
}

/// D^-1/2 (A + I) D^-1/2, computed directly from the rules in docs/input.md.
fn compute_reference_adjacency(rows: &[(i64, i64, u8)]) -> BTreeMap<(i64, i64), f64> {
    let nodes: BTreeSet<_> = rows.iter().flat_map(|row| [row.0, row.1]).collect();
    let sum_weights =
        |a, b| rows.iter().filter(|row| (row.0, row.1) == (a, b)).map(|row| f64::from(row.2)).sum::<f64>();
    let get_entry = |a, b| if a == b { 1.0 } else { sum_weights(a, b).max(sum_weights(b, a)) };
    let get_degree = |a| nodes.iter().map(|&b| get_entry(a, b)).sum::<f64>();
    let pairs = nodes.iter().flat_map(|&a| nodes.iter().map(move |&b| (a, b))).filter(|&(a, b)| get_entry(a, b) > 0.0);
    pairs.map(|(a, b)| ((a, b), get_entry(a, b) / (get_degree(a) * get_degree(b)).sqrt())).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Default::default() })]

    #[test]
    fn matches_reference_adjacency(
        rows in prop::collection::vec((-3..5i64, -3..5i64, 0..4u8), 1..30),
        id_stride in prop::sample::select(vec![1, 2, 1 << 40]),
    ) {
        let rows: Vec<_> = rows.into_iter().map(|(a, b, weight)| (a * id_stride, b * id_stride, weight)).collect();
        let values = rows.iter().map(|row| format!("{row:?}")).collect::<Vec<_>>().join(", ");
        let query = format!("SET datafusion.execution.batch_size = 4; {}", build_adjacency_query("src, dst, weight", &values, ""));
        let actual = tokio::runtime::Runtime::new().unwrap().block_on(async { Fixture::new().await.query_rows(&query).await });
        let expected = compute_reference_adjacency(&rows);
        prop_assert_eq!(actual.len(), expected.len());
        for (row, ((src, dst), weight)) in actual.iter().zip(expected) {
            let (endpoints, value) = row.rsplit_once(' ').unwrap();
            prop_assert_eq!(endpoints, format!("{} {}", src, dst));
            prop_assert!((value.parse::<f64>().unwrap() - weight).abs() < 1e-6);
        }
    }
}

#[tokio::test]
async fn infers_or_resolves_edge_columns() {
    let fixture = Fixture::new().await;
    let (unweighted, weighted) = ("1 2 0.5", "1 2 0.75");
    for (columns, row, options, expected) in [
        (r#"note, "Target", "SOURCE""#, "(9, 2, 1)", "", unweighted),
        (r#""from", "to", "Weight""#, "(1, 2, 3)", "", weighted),
        ("payer, weight, payee", "(1, 3.0::DECIMAL(5, 2), 2)", "", weighted),
        ("payer, weight, payee", "(1, 3, 2)", ", weight => NULL", unweighted),
        ("from_user_id, to_user_id", "(1, 2), (2, 1), (1, 2)", "", unweighted),
        (r#""FromNodeId", "ToNodeId""#, "(1, 2)", "", unweighted),
        (r#""Unnamed: 0", payer, payee"#, "(0, 1, 2)", "", unweighted),
        ("a, b, c, d", "(9, 1, 2, 3)", ", src => 'b', dst => 'C', weight => 'd'", weighted),
    ] {
        assert_eq!(fixture.query_rows(&build_adjacency_query(columns, row, options)).await[1], expected, "{columns}");
    }
}

#[tokio::test]
async fn rejects_ambiguous_columns_and_invalid_weights() {
    let fixture = Fixture::new().await;
    for (columns, row, options, expected) in [
        ("a, b, c", "(1, 2, 3)", "", "its columns are a, b, c. Set src => '...', dst => '...'"),
        (r#"a, "Unnamed: 1", c"#, "(1, 2, 3)", "", "its columns are a, Unnamed: 1, c."),
        ("user_id, item_id", "(1, 2)", "", "as in 'user:' || user_id"),
        ("payer, payee", "(1, 2)", ", src => 'payr'", "which is missing from 'e'. Did you mean 'payer'?"),
        ("src, dst", "(1, 2)", ", src => 'dst'", "must be different columns"),
        ("src, dst, weight", "(1, 2, 'heavy')", "", "weights must be numbers"),
        ("src, dst, weight", "(NULL, 3, 1), (1, 2, -1)", "", "the edge from 1 to 2 in 'e' has the weight -1.0"),
        ("src, dst, weight", "('a', 'b', NULL)", "", "the edge from 'a' to 'b' in 'e' has the weight NULL"),
        ("src, dst, weight", "(1, 2, 'NaN'::DOUBLE)", "", "has the weight NaN"),
        ("src, dst, weight", "(1, 2, 1e300)", "", "has the weight 1e300"),
    ] {
        fixture.assert_error_contains(&build_adjacency_query(columns, row, options), expected).await;
    }
}

#[tokio::test]
async fn reports_skipped_rows_and_unused_columns() {
    let rows = "(1, 2, 1, 0), (1, 1, 1, 0), (2, 2, 0, 0), (NULL, 7, 1, 0), (2, 3, 0, 0)";
    let notices = Fixture::new().await.collect_notices(&build_adjacency_query("src, dst, weight, day", rows, "")).await;
    assert_contains(&notices, "3 nodes from the endpoints of the edges.");
    assert_contains(&notices, "1 row with a NULL endpoint, 2 rows with a self-loop, 1 row of weight 0.");
    assert_contains(&notices, "1 distinct edge in 4 rows of 'e', from src to dst, weighted by weight; not used: day.");
}

#[tokio::test]
async fn warns_about_null_placeholder_id() {
    let notices =
        Fixture::new().await.collect_notices(&build_adjacency_query("src, dst", "('a', 'b'), ('a', 'N/A')", "")).await;
    assert_contains(&notices, "Warning: 'N/A' in 'e' is treated as a node id.");
}

#[tokio::test]
async fn warns_about_empty_edge_table() {
    let fixture = Fixture::new().await;
    let empty_edges = "(SELECT * FROM edges WHERE false)";
    assert!(fixture.query_rows(&format!("SELECT * FROM normalized_adjacency({empty_edges})")).await.is_empty());
    let query = format!(
        "SELECT cluster_accuracy(node_id % 3, cluster_id) > 0.95 FROM graph_cluster({empty_edges}, 'nodes', 3)"
    );
    assert_eq!(fixture.query_row(&query).await, "true");
    assert_contains(&fixture.collect_notices(&query).await, "Warning: the edges subquery has no valid edges");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn reads_more_edges_than_the_buffer_limit() {
    let large_edges = "(SELECT value % 120 AS src, (value + 3) % 120 AS dst FROM range(1500000))";
    let notices =
        Fixture::new().await.collect_notices(&format!("SELECT * FROM graph_cluster({large_edges}, 'nodes', 3)")).await;
    assert_contains(&notices, "120 distinct edges in 1,500,000 rows");
}

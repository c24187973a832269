//! Supported types and values of node ids, and edges to unknown ids.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::fixture::{Fixture, assert_contains};

/// Builds a query over the test graph with transformed ids. In both expressions, `#` stands for the original id.
fn build_id_query(node_id: &str, endpoint: &str, select: &str) -> String {
    format!(
        "WITH e AS (SELECT {} AS src, {} AS dst FROM edges), f AS (SELECT {} AS id, x, y FROM nodes) {select}",
        endpoint.replace('#', "src"),
        endpoint.replace('#', "dst"),
        node_id.replace('#', "id")
    )
}

#[tokio::test]
async fn supports_and_preserves_each_id_type() {
    let fixture = Fixture::new().await;
    let select = "SELECT cluster_id, confidence, arrow_typeof(node_id) = arrow_typeof(id)
                  FROM graph_cluster('e', 'f', 3) JOIN f ON id = node_id ORDER BY x";
    let expected = fixture.query_rows(&build_id_query("#", "#", select)).await;
    assert!(expected.len() == 120 && expected[0].ends_with("true"));
    let cast_string_id = |data_type| format!("arrow_cast('a long common prefix ' || (100 + #), '{data_type}')");
    let large_unsigned = "arrow_cast(9223372036854775800 + #::DECIMAL(20, 0), 'UInt64')";
    for (node_id, endpoint) in [
        ("arrow_cast(#, 'Int8')", "arrow_cast(#, 'UInt64')"),
        ("3 * # - 100", "arrow_cast(3 * # - 100, 'Dictionary(Int32, Int16)')"),
        ("# * 1000000007", "# * 1000000007"),
        (large_unsigned, large_unsigned),
        (&cast_string_id("Utf8"), &cast_string_id("Dictionary(Int32, LargeUtf8)")),
        (&cast_string_id("Dictionary(Int16, Utf8)"), &cast_string_id("Utf8View")),
        (&cast_string_id("LargeUtf8"), &cast_string_id("Utf8")),
        (&cast_string_id("Binary"), &cast_string_id("LargeBinary")),
        (&format!("arrow_cast({}, 'FixedSizeBinary(24)')", cast_string_id("Binary")), &cast_string_id("BinaryView")),
    ] {
        assert_eq!(
            fixture.query_rows(&build_id_query(node_id, endpoint, select)).await,
            expected,
            "{node_id} and {endpoint}"
        );
    }
}

/// Generates sorted, distinct ids as SQL literals: consecutive integers, sparse integers, extreme values,
/// and strings that share their first eight bytes.
fn generate_distinct_ids() -> impl Strategy<Value = Vec<String>> {
    let generate_integers = |ids: BoxedStrategy<i64>| {
        let format_literal = |id: &i64| format!("'{id}'::BIGINT");
        prop::collection::btree_set(ids, 4..24).prop_map(move |ids| ids.iter().map(format_literal).collect::<Vec<_>>())
    };
    let fragments = prop::collection::vec(prop::sample::select(vec!["0", "7", "é", " ", "prefix78"]), 0..4);
    let strings = prop::collection::btree_set(fragments.prop_map(|parts| parts.concat()), 4..24);
    prop_oneof![
        (-9..9i64, 4..24i64)
            .prop_map(|(first, count)| (first..first + count).map(|id| id.to_string()).collect::<Vec<_>>()),
        generate_integers((-30..30i64).boxed()),
        generate_integers(prop_oneof![any::<i64>(), i64::MIN..i64::MIN + 4, i64::MAX - 3..=i64::MAX].boxed()),
        strings.prop_map(|ids| ids.iter().map(|id| format!("'{id}'")).collect::<Vec<_>>()),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Default::default() })]

    #[test]
    fn resolves_or_counts_each_endpoint(
        (ids, unknown_count) in generate_distinct_ids().prop_flat_map(|ids| (Just(ids.clone()).prop_shuffle(), 0..ids.len() - 2)),
        endpoints in prop::collection::vec(any::<[prop::sample::Index; 2]>(), 1..40),
    ) {
        // The first `unknown_count` ids have no row of features.
        let endpoints: Vec<_> = endpoints.iter().map(|edge| edge.map(|node| node.index(ids.len()))).collect();
        let nodes: Vec<_> = ids.iter().enumerate().map(|(index, id)| format!("({id}, {index})")).collect();
        let edges: Vec<_> = endpoints.iter().map(|&[a, b]| format!("({}, {})", ids[a], ids[b])).collect();
        let tables = format!(
            "SET datafusion.execution.batch_size = 4;
             WITH n(id, x) AS (VALUES {}), e(src, dst) AS (VALUES {}), f AS (SELECT * FROM n WHERE x >= {unknown_count})",
            nodes.join(", "),
            edges.join(", ")
        );
        let keep_query = format!("{tables} SELECT x FROM graph_cluster('e', 'f', 2, unknown_nodes => 'keep') LEFT JOIN n ON id = node_id ORDER BY x");
        let drop_query = format!("{tables} SELECT * FROM graph_cluster('e', 'f', 2, unknown_nodes => 'drop')");
        let adjacency_query = format!("{tables} SELECT a.x, b.x FROM normalized_adjacency('e') JOIN n a ON a.id = src JOIN n b ON b.id = dst WHERE a.x < b.x ORDER BY 1, 2");
        let (actual_nodes, notices, actual_pairs) = tokio::runtime::Runtime::new().unwrap().block_on(async {
            let fixture = Fixture::new().await;
            (fixture.query_rows(&keep_query).await, fixture.collect_notices(&drop_query).await, fixture.query_rows(&adjacency_query).await)
        });
        let expected_nodes: BTreeSet<_> = endpoints.iter().flatten().copied().chain(unknown_count..ids.len()).collect();
        prop_assert_eq!(actual_nodes, expected_nodes.iter().map(usize::to_string).collect::<Vec<_>>());
        let expected_pairs: BTreeSet<_> = endpoints.iter().filter(|[a, b]| a != b).map(|&[a, b]| (a.min(b), a.max(b))).collect();
        prop_assert_eq!(actual_pairs, expected_pairs.iter().map(|(a, b)| format!("{a} {b}")).collect::<Vec<_>>());
        let expected = match endpoints.iter().filter(|edge| edge.iter().any(|&node| node < unknown_count)).count() {
            0 => None,
            1 => Some("1 row with an id missing from".to_owned()),
            rows => Some(format!(" {rows} rows with an id missing from")),
        };
        prop_assert!(expected.map_or(!notices.contains("with an id missing from"), |text| notices.contains(&text)), "{}", notices);
    }
}

#[tokio::test]
async fn resolves_many_hashed_ids() {
    let ring = "(SELECT 'n' || value AS src, 'n' || ((value + 1) % 20000) AS dst FROM range(20000))";
    let step = "abs(substr(src, 2)::INT - substr(dst, 2)::INT)";
    let query = format!("SELECT {step}, count(*) FROM normalized_adjacency({ring}) GROUP BY 1 ORDER BY 1");
    assert_eq!(Fixture::new().await.query_rows(&query).await, ["0 20000", "1 39998", "19999 2"]);
}

#[tokio::test]
async fn distinguishes_zero_padded_string_ids() {
    let query = "SELECT * FROM normalized_adjacency((SELECT '007' AS src, '7' AS dst))";
    assert_eq!(Fixture::new().await.query_rows(query).await, ["007 007 0.5", "007 7 0.5", "7 007 0.5", "7 7 0.5"]);
}

#[tokio::test]
async fn rejects_invalid_ids() {
    let fixture = Fixture::new().await;
    for (node_id, endpoint, expected) in [
        ("#::DOUBLE", "#", "column 'id' of 'f' is Float64. In a subquery, use CAST(id AS BIGINT)"),
        (
            "#::VARCHAR",
            "#",
            "'src' of 'e' holds integers, but column 'id' of 'f' holds strings. In a subquery, use CAST(src AS VARCHAR)",
        ),
        ("least(#, 118)", "#", "the id 118 is in more than one row of 'f'"),
        ("'n' || least(#, 118)", "'n' || #", "the id 'n118' is in more than one row"),
        ("nullif(#, 5)", "#", "column 'id' of 'f' has a NULL id"),
        // An unknown id for each lookup strategy: consecutive, direct-address and hashed.
        ("#", "# - 1", "8 of 480 edges in 'e' reference node ids missing from 'f', such as -1."),
        ("2 * #", "2 * # + (# = 9)::INT", "8 of 480 edges in 'e' reference node ids missing from 'f', such as 19."),
        ("'n' || #", "'n' || (# + 1)", "such as 'n120'. Set unknown_nodes => 'drop'"),
        ("# - 1", "arrow_cast(18446744073709551615, 'UInt64')", "such as 18446744073709551615."),
    ] {
        let query = build_id_query(node_id, endpoint, "SELECT * FROM graph_cluster('e', 'f', 3)");
        fixture.assert_error_contains(&query, expected).await;
    }
}

#[tokio::test]
async fn drops_or_keeps_unknown_nodes() {
    let fixture = Fixture::new().await;
    let build_query = |choice| {
        format!(
            "SELECT count(*), cluster_accuracy(node_id % 3, cluster_id) > 0.95
             FROM graph_cluster('edges', (SELECT * FROM nodes WHERE id <> 50), 3, unknown_nodes => '{choice}')"
        )
    };
    assert_eq!(fixture.query_row(&build_query("drop")).await, "119 true");
    assert_eq!(fixture.query_row(&build_query("keep")).await, "120 true");
    let notices = fixture.collect_notices(&build_query("drop")).await;
    assert_contains(&notices, "8 rows with an id missing from the features subquery (such as 50)");
    let notices = fixture.collect_notices(&build_query("keep")).await;
    assert_contains(&notices, "Kept 1 node missing from the features subquery");
}

#[tokio::test]
async fn imputes_features_of_kept_nodes() {
    // A ring within each of the groups links every node to its own group alone.
    let query = "SELECT count(*), cluster_accuracy(node_id % 3, cluster_id) FROM graph_cluster(
        (SELECT id AS src, (id + 3) % 120 AS dst FROM nodes), (SELECT * FROM nodes WHERE id % 4 > 0), 3, unknown_nodes => 'keep')";
    assert_eq!(Fixture::new().await.query_row(query).await, "120 1.0");
}

#[tokio::test]
async fn returns_isolated_nodes() {
    let query = "SELECT count(*), cluster_accuracy(node_id % 3, cluster_id)
                 FROM graph_cluster((SELECT * FROM edges WHERE src < 90 AND dst < 90), 'nodes', 3)";
    assert_eq!(Fixture::new().await.query_row(query).await, "120 1.0");
}

#[tokio::test]
async fn clusters_without_features() {
    let fixture = Fixture::new().await;
    for features in ["NULL", "(SELECT id FROM nodes)"] {
        let select = "count(*), cluster_accuracy(node_id % 3, cluster_id) > 0.95";
        assert_eq!(
            fixture.query_row(&format!("SELECT {select} FROM graph_cluster('edges', {features}, 3)")).await,
            "120 true"
        );
    }
}

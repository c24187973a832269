//! Column selection and encoding of feature tables.

use crate::fixture::{Fixture, assert_contains};

/// Builds a query that clusters zero_weight_query edges, so that the result depends only on how the features are read.
pub fn build_feature_query(columns: &str, options: &str, select: &str) -> String {
    format!(
        "SET datafusion.execution.batch_size = 16;
         WITH f AS (SELECT {columns} FROM nodes), e AS (SELECT * FROM edges WHERE false)
         SELECT {select} FROM graph_cluster('e', 'f', 3{options})"
    )
}

#[tokio::test]
async fn clusters_by_each_column_type() {
    let fixture = Fixture::new().await;
    for (columns, options) in [
        ("x::DECIMAL(10, 3) AS a, y::DECIMAL(10, 3) AS b", ""),
        ("id % 3 = 0 AS a, id % 3 = 1 AS b", ""),
        ("(20000 + 100 * x)::INT::DATE AS a, to_timestamp(1e9 + 1e6 * y) AS b", ""),
        ("['red', 'green', 'blue'][id % 3 + 1] AS colour", ""),
        ("arrow_cast('k' || (id % 3), 'Dictionary(Int8, Utf8)') AS kind", ""),
        ("id % 3 AS code", ", categorical => ['code']"),
        ("[x - 4, y - 4] AS list", ""),
        ("(1e3 * (x + 2))::BIGINT::TIMESTAMP::TIME AS a, arrow_cast((99 * y)::BIGINT, 'Duration(Second)') AS b", ""),
        ("map(['x', 'y'], [x, y]) AS narrow", ""),
        ("map([100 * (id % 3), 100 * (id % 3) + 1 + id % 19], [3, 1]) AS terms", ""),
    ] {
        let query =
            build_feature_query(&format!("id, {columns}"), options, "cluster_accuracy(node_id % 3, cluster_id) > 0.9");
        assert_eq!(fixture.query_row(&query).await, "true", "{columns}");
    }
}

#[tokio::test]
async fn list_types_give_equal_results() {
    let fixture = Fixture::new().await;
    // NULL lists fill one whole batch and part of another.
    let list = "CASE WHEN id >= 20 THEN [(9 * x)::INT, (9 * y)::INT, nullif(id % 7, 0)] END";
    let build_query =
        |data_type| build_feature_query(&format!("id, arrow_cast({list}, '{data_type}') AS list"), "", "*");
    let expected = fixture.query_rows(&build_query("List(Int64)")).await;
    for data_type in ["LargeList(Float64)", "FixedSizeList(3, Float32)", "FixedSizeList(3, Int16)", "ListView(Int32)"] {
        assert_eq!(fixture.query_rows(&build_query(data_type)).await, expected, "{data_type}");
    }
    assert_contains(
        &fixture.collect_notices(&build_query("List(Int64)")).await,
        "Imputed for NULL or NaN: 75 values of list.",
    );
}

#[tokio::test]
async fn options_select_feature_columns() {
    let fixture = Fixture::new().await;
    let expected = fixture.query_rows(&build_feature_query("id, x, y", "", "*")).await;
    assert_ne!(fixture.query_rows(&build_feature_query("id, x, id % 2 AS z, y", "", "*")).await, expected);
    for (columns, options) in [
        ("id, x, id % 2 AS z, y", ", columns => ['y', 'X']"),
        ("id, x, id % 2 AS z, y", ", exclude => ['z']"),
        ("x, y, id AS customer_id", ""),
        (r#"x, id AS "Node", y"#, ""),
        ("x, y, id AS number", ", id => 'number'"),
    ] {
        assert_eq!(
            fixture.query_rows(&build_feature_query(columns, options, "*")).await,
            expected,
            "{columns}{options}"
        );
    }
}

#[tokio::test]
async fn map_equals_dense_list() {
    let fixture = Fixture::new().await;
    let list = build_feature_query("id, [x, y, CASE WHEN id % 2 = 0 THEN 1 ELSE 0 END] AS v", "", "*");
    let map = "id, CASE WHEN id % 2 = 0 THEN map(['c', 'b', 'a'], [1.0, y, x]) ELSE map(['a', 'b'], [x, y]) END AS v";
    assert_eq!(fixture.query_rows(&build_feature_query(map, "", "*")).await, fixture.query_rows(&list).await);
    assert_contains(&fixture.collect_notices(&build_feature_query(map, "", "*")).await, "features: v (3 keys).");
    let map_with_nulls = "id, CASE WHEN id > 1 THEN map(['a', 'b'], [x, nullif(id, 7) * y]) END AS v";
    assert_contains(
        &fixture.collect_notices(&build_feature_query(map_with_nulls, "", "*")).await,
        "Imputed for NULL or NaN: 3 values of v.",
    );
}

#[tokio::test]
async fn column_weights_resolve_conflicting_columns() {
    let fixture = Fixture::new().await;
    let conflicting_feature = "id / 40 + sin(id) / 9";
    for columns in [
        format!("x AS a, {conflicting_feature} AS b"),
        format!("[x, y] AS a, [{conflicting_feature}] AS b"),
        "x AS a, 'k' || (id / 40) AS b".into(),
    ] {
        for (weights, label) in [("{'a': 10}", "node_id % 3"), ("{'a': 0.2, 'B': 2}", "node_id / 40")] {
            let select = format!("cluster_accuracy({label}, cluster_id) > 0.95");
            let query =
                build_feature_query(&format!("id, {columns}"), &format!(", column_weights => {weights}"), &select);
            assert_eq!(fixture.query_row(&query).await, "true", "{columns} with {weights}");
        }
    }
    let zero_weight_query = build_feature_query("id, x, y, id % 2 AS z", ", column_weights => {'z': 0}", "*");
    assert_eq!(
        fixture.query_rows(&zero_weight_query).await,
        fixture.query_rows(&build_feature_query("id, x, y", "", "*")).await
    );
}

#[tokio::test]
async fn rejects_k_above_distinct_node_count() {
    let fixture = Fixture::new().await;
    let query = build_feature_query("id, id % 2 AS parity", "", "*");
    fixture
        .assert_error_contains(&query, "k = 3 is above the number of distinct nodes: only 2 of the nodes differ")
        .await;
    let two_node_query = "SELECT * FROM graph_cluster((SELECT 1 AS src, 2 AS dst), NULL, 3)";
    fixture.assert_error_contains(two_node_query, "k = 3 is above the number of nodes, 2").await;
}

#[tokio::test]
async fn reports_used_skipped_and_imputed_columns() {
    let columns = "id, CASE id WHEN 1 THEN NULL WHEN 2 THEN 'NaN'::DOUBLE ELSE x END AS x, [x, y] AS list,
                   id % 4 AS shop_id, 'name ' || id AS name, {'a': 1} AS extra, NULL::INT AS blank,
                   CASE WHEN id < 9 THEN 'note ' || id END AS note";
    let notices = Fixture::new().await.collect_notices(&build_feature_query(columns, "", "*")).await;
    assert_contains(&notices, "120 nodes in 'f', by id; features: x, list (2 numbers), shop_id (4 categories).");
    assert_contains(&notices, "Skipped feature columns: extra (Struct");
    assert_contains(&notices, "name (too many distinct values to be categories), blank (no values), note (too many");
    assert_contains(&notices, "Imputed for NULL or NaN: 2 values of x.");
}

#[tokio::test]
async fn rejects_invalid_features() {
    let fixture = Fixture::new().await;
    for (columns, options, expected) in [
        ("id, 1.0 / (id - 33) AS ratio", "", "column 'ratio' is infinite for node 33"),
        (
            "id, [x, 1.0 / (id - 33)] AS list",
            "",
            "column 'list' has a value that is infinite, or beyond 3.4e38, for node 33",
        ),
        ("id, CASE id WHEN 33 THEN [x] ELSE [x, y] END AS list", "", "has 2 values and node 33 has 1."),
        (
            "id, map(['a'], [1.0 / (id - 33)]) AS m",
            "",
            "column 'm' has a value that is infinite, or beyond 3.4e38, for node 33",
        ),
        ("id, x AS income", ", column_weights => {'incme': 2}", "Did you mean 'income'?"),
        ("id, x", ", column_weights => {'x': -1}", "column_weights"),
        ("x, id % 3 AS shop_id", "", "the id 0 is in more than one row of 'f' (column 'shop_id')"),
        ("x, y", "", "its columns are x, y. Set id => '...'"),
        ("id AS user_id, id AS shop_id", "", "cannot infer the id column of 'f'"),
        ("id, x AS income", ", exclude => ['incme']", "Did you mean 'income'?"),
        ("id, x", ", columns => ['id']", "column 'id' is the id of 'f', so it cannot be a feature"),
        ("id, ['a'] AS tags", ", columns => ['tags']", "column 'tags' of 'f' is List"),
    ] {
        fixture.assert_error_contains(&build_feature_query(columns, options, "*"), expected).await;
    }
    let codes = "(SELECT value AS id, value AS code FROM range(1001))";
    let query = format!("SELECT * FROM graph_cluster('edges', {codes}, 3, categorical => 'code')");
    fixture.assert_error_contains(&query, "column 'code' has more than the limit of 1,000 categories").await;
}

#[tokio::test]
async fn saves_layout_with_format_1_tags() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("model.safetensors");
    let columns = "id, x, [x, y] AS list, map(['a'], [y]) AS terms, 'k' || (id % 3) AS kind,
                   (20000 + 100 * x)::INT::DATE AS day, (1e3 * (x + 2))::BIGINT::TIMESTAMP::TIME AS opens,
                   arrow_cast((99 * y)::BIGINT, 'Duration(Second)') AS elapsed";
    let options = format!(", save_model => '{}'", path.display());
    Fixture::new().await.query_rows(&build_feature_query(columns, &options, "count(*)")).await;
    let contents = String::from_utf8_lossy(&std::fs::read(path).unwrap()).into_owned();
    for kind in ["number", "time", "list", "category", "map"] {
        assert_contains(&contents, &format!(r#""kind":"{kind}""#));
    }
    for clock in ["calendar", "time_of_day", "duration"] {
        assert_contains(&contents, &format!(r#""clock":"{clock}""#));
    }
    for field in [r#""name":"terms""#, r#""keys":["a"]"#, r#""values":["k0","k1","k2"]"#, r#""width":2"#] {
        assert_contains(&contents, field);
    }
}

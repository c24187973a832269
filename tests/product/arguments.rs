//! The syntax of table arguments, k and options.

use graphcluster::datafusion::prelude::SessionContext;
use graphcluster_udfs::internal::{Error, ErrorKind};

use crate::fixture::{Fixture, GRAPH_SQL, assert_contains, format_rows};

#[tokio::test]
async fn accepts_name_view_cte_path_or_subquery_as_table() {
    let fixture = Fixture::new().await;
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("it''s [1].parquet").display().to_string();
    fixture.query_rows(&format!("COPY edges TO '{path}'")).await;
    fixture.query_rows(
        r#"CREATE VIEW links AS SELECT * FROM edges; CREATE SCHEMA s; CREATE TABLE s."Mixed" AS SELECT * FROM edges"#,
    )
    .await;
    let expected = fixture.query_rows("SELECT * FROM normalized_adjacency('edges')").await;
    assert_eq!(expected.len(), 2 * 480 + 120);
    let path = format!("'{path}'");
    for table in [
        "'EDGES'",
        "edges",
        "'ed' || 'ges'",
        "edges => 'edges'",
        "'links'",
        "'local'",
        r#"'datafusion.s."Mixed"'"#,
        &path,
        "(SELECT dst, src FROM edges ORDER BY 1)",
        "(SELECT e.* FROM local e JOIN nodes n ON n.id = e.src WHERE n.x > (SELECT min(x) - 1 FROM nodes))",
        "(SELECT src, dst FROM normalized_adjacency('edges'))",
    ] {
        let query = format!("WITH local AS (SELECT * FROM edges) SELECT * FROM Normalized_Adjacency({table})");
        assert_eq!(fixture.query_rows(&query).await, expected, "{table}");
    }
}

#[tokio::test]
async fn preserves_subquery_order_and_limit() {
    let query = "SELECT DISTINCT src FROM normalized_adjacency((SELECT * FROM edges ORDER BY src DESC, dst LIMIT 1)) ORDER BY 1";
    assert_eq!(Fixture::new().await.query_rows(query).await, ["2", "119"]);
}

#[tokio::test]
async fn cte_shadows_table_in_plain_context() {
    let context = SessionContext::new();
    graphcluster_udfs::register(&context).unwrap();
    for statement in GRAPH_SQL.split_terminator(';') {
        context.sql(statement).await.unwrap();
    }
    let count_entries = async |prefix: &str| {
        let query = format!("{prefix} SELECT count(*) FROM normalized_adjacency('edges', weight => NULL)");
        format_rows(&context.sql(&query).await.unwrap().collect().await.unwrap())
    };
    assert_eq!(count_entries("").await, ["1080"]);
    assert_eq!(count_entries("WITH edges AS (SELECT 1 AS src, 2 AS dst)").await, ["4"]);
}

#[tokio::test]
async fn accepts_named_struct_and_expression_options() {
    let fixture = Fixture::new().await;
    let explain =
        async |call: &str| fixture.query_rows(&format!("EXPLAIN SELECT * FROM nodes, {call}")).await.pop().unwrap();
    let expected = explain("dsagc_cluster('edges', 'nodes', 3, seed => 7, exclude => ['y'])").await;
    assert_contains(&expected, "seed => 7");
    for call in [
        "dsagc_cluster('edges', 'nodes', 3, {'seed': 7, 'exclude': ['y']})",
        "dsagc_cluster('edges', 'nodes', 1 + 2, SEED => abs(-7), exclude => lower('Y'))",
        "dsagc_cluster('edges', 'nodes', {'seed': 7}, k => 3, exclude => ['y'])",
        "LATERAL dsagc_cluster('edges', 'nodes', 3, seed => 7, exclude => ['y'])",
    ] {
        assert_eq!(explain(call).await, expected, "{call}");
    }
}

#[tokio::test]
async fn rejects_invalid_calls_at_planning() {
    let fixture = Fixture::new().await;
    for (arguments, expected) in [
        ("'edges', 'nodes', 3, sead => 1", "dsagc_cluster: unknown option 'sead'. Did you mean 'seed'?"),
        ("'edges', 'nodes', 3, {'embeding': true}", "Did you mean 'embedding'?"),
        ("'edges', 'nodes', 3, seed => 'x'", "option 'seed' must be an integer, but is 'x'"),
        ("'edges', 'nodes', 3, {'seed': 1}, seed => 2", "option 'seed' is given twice"),
        ("'edges', 'nodes', 3, seed => random()", "random() is not a constant"),
        ("'edges', 'nodes', 3, src => dst", "dst is not a constant. Strings and column names go in single quotes"),
        ("'edges', 'nodes', 3, columns => [1]", "cannot use the value [1]"),
        ("'edges', 'nodes'", "k is missing. The call is dsagc_cluster(edges, features, k, option => value, ...)"),
        ("'edges', 'nodes', 3, 4", "4 is one argument too many"),
        ("'edges', 'nodes', 3, k => 4", "k is given twice"),
        ("'edges', 'nodes', 1", "k must be an integer from 2 to"),
        ("'edges', 'nodes', 2.5", "but is 2.5"),
        ("'edges', 'nodes', NULL", "but is NULL"),
        ("*", "cannot use the argument *"),
        ("'edgse', 'nodes', 3", "there is no table, view or CTE named 'edgse'. Did you mean 'edges'?"),
        ("'edges; DROP TABLE nodes', 'nodes', 3", "there is no table, view or CTE named 'edges; DROP TABLE nodes'"),
        ("'absent.parquet', 'nodes', 3", "cannot read absent.parquet: No such file"),
        ("7, 'nodes', 3", "edges must be a table's name in quotes, a path or a subquery, but is 7"),
        ("NULL, 'nodes', 3", "edges must be a table"),
        ("'edges', NULL, 3, exclude => ['x']", "option 'exclude' names columns of the features, but features is NULL"),
    ] {
        fixture.assert_error_contains(&format!("EXPLAIN SELECT * FROM dsagc_cluster({arguments})"), expected).await;
    }
    let correlated = "SELECT * FROM nodes n, LATERAL normalized_adjacency((SELECT * FROM edges WHERE src = n.id))";
    fixture.assert_error_contains(correlated, "cannot use columns of the enclosing query").await;
}

#[tokio::test]
async fn prefixes_engine_errors_with_function_name() {
    let fixture = Fixture::new().await;
    fixture
        .assert_error_contains(
            "SELECT * FROM graph_cluster('edges', 'nodes', 121)",
            "graph_cluster: k = 121 is above the number of nodes",
        )
        .await;
    fixture
        .assert_error_contains(
            "SELECT * FROM graph_cluster('edges', 'nodes', 3, device => 'cuda:999')",
            "is not available",
        )
        .await;
}

#[tokio::test]
async fn errors_keep_their_kind() {
    let fixture = Fixture::new().await;
    for (arguments, expected) in [
        ("'edges', 'nodes', 3, sead => 1", ErrorKind::InvalidInput),
        ("'edges', 'nodes', 121", ErrorKind::InvalidInput),
        ("'edges', 'nodes', 3, device => 'cuda:999'", ErrorKind::Device),
        ("'edgse', 'nodes', 3", ErrorKind::TableNotFound),
    ] {
        let error = fixture.query_batches(&format!("SELECT * FROM graph_cluster({arguments})")).await.unwrap_err();
        assert_eq!(ErrorKind::of(&error), expected, "{error}");
        let missing_table = Error::find(&error).and_then(Error::missing_table);
        assert_eq!(missing_table, (expected == ErrorKind::TableNotFound).then_some("edgse"));
    }
}

#[tokio::test]
async fn rejects_model_url_with_token_without_leaking_it() {
    let query = "SELECT * FROM cluster_predict('http://hunter2@127.0.0.1:1/model', 'edges', 'nodes')";
    let error = Fixture::new().await.query_batches(query).await.unwrap_err().to_string();
    assert!(error.contains("cannot have a password or other login") && !error.contains("hunter2"), "{error}");
}

//! Polars frames as tables and as results.

use graphcluster::polars::prelude::*;

use crate::fixture::{Fixture, assert_contains};

const MIXED_TYPES_SQL: &str = "
    CREATE TABLE mixed AS
    SELECT id, x, 'kind ' || (id % 5) AS category, 'a rather long word ' || (id % 4) AS word, id % 2 = 0 AS flag,
           CASE WHEN id % 50 <> 7 THEN [x, y, x * y] END AS list, [y, 1 - x] AS pair, NULL AS nothing
    FROM nodes";

#[tokio::test]
async fn clusters_polars_frames_like_sql_tables() {
    let fixture = Fixture::new().await;
    fixture.query_rows(MIXED_TYPES_SQL).await;
    let mut frame = fixture.session.sql_polars("SELECT * FROM mixed ORDER BY id").await.unwrap();
    let pair_type = DataType::Array(Box::new(DataType::Float64), 2);
    for (name, data_type) in [("category", DataType::from_categories(Categories::global())), ("pair", pair_type)] {
        frame.with_column(frame.column(name).unwrap().cast(&data_type).unwrap()).unwrap();
    }
    // Two chunks with nonzero offsets, in a different row order.
    let features = frame.slice(45, 75).vstack(&frame.slice(0, 45)).unwrap();
    let edges = fixture.session.sql_polars("SELECT * FROM edges").await.unwrap();
    fixture.session.register_polars("polars_edges", &edges).unwrap();
    fixture.session.register_polars("polars_features", &features).unwrap();

    let build_query = |tables| format!("SELECT * FROM r2fgc_cluster({tables}, 3, seed => 5, embedding => true)");
    let notices = fixture.collect_notices(&build_query("'polars_edges', 'polars_features'")).await;
    for column in ["category", "word", "list", "pair"] {
        assert_contains(&notices, column);
    }
    let clusters = fixture.session.sql_polars(&build_query("'polars_edges', 'polars_features'")).await.unwrap();
    assert_eq!(clusters.shape(), (120, 4));
    fixture.session.register_polars("clusters", &clusters).unwrap();
    assert_eq!(
        fixture.query_rows("SELECT * FROM clusters ORDER BY node_id").await,
        fixture.query_rows(&build_query("'edges', 'mixed'")).await
    );
}

#[tokio::test]
async fn replaces_table_with_chunked_and_scalar_columns() {
    let fixture = Fixture::new().await;
    let mut chunked = Series::new("chunked".into(), [1, 2]);
    chunked.append(&Series::new("chunked".into(), [3])).unwrap();
    let constant = Column::new_scalar("constant".into(), Scalar::from(7), 3);
    let frame = DataFrame::new(3, vec![chunked.into(), constant]).unwrap();
    fixture.session.register_polars("edges", &frame).unwrap();
    assert_eq!(fixture.query_rows("SELECT * FROM edges ORDER BY 1").await, ["1 7", "2 7", "3 7"]);
}

#[tokio::test]
async fn preserves_schema_of_empty_result() {
    let fixture = Fixture::new().await;
    let empty = fixture.session.sql_polars("SELECT id, 'a' AS word FROM nodes WHERE id < 0").await.unwrap();
    assert_eq!((empty.height(), empty.dtypes()), (0, vec![DataType::Int64, DataType::String]));
    fixture.session.register_polars("empty", &empty).unwrap();
    assert_eq!(fixture.query_row("SELECT count(word) FROM empty").await, "0");
}

#[tokio::test]
async fn widens_or_rejects_unsupported_types() {
    let fixture = Fixture::new().await;
    let frame = fixture.session.sql_polars("SELECT CAST(-3 AS TINYINT) AS n").await.unwrap();
    assert_eq!(frame.column("n").unwrap().get(0).unwrap().extract::<i32>(), Some(-3));
    let error = fixture.session.sql_polars("SELECT INTERVAL '1 month' AS span").await.unwrap_err();
    assert_contains(&error.to_string(), "cannot convert column 'span' to Polars");
}

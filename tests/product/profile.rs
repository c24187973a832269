//! `cluster_profile`.

use graphcluster::Settings;

use crate::fixture::{Fixture, assert_contains};

const PEOPLE_SQL: &str = "
    CREATE TABLE people AS
    SELECT value AS id,
           nullif(value * value % 53, 4) AS age,
           (value % 3 * 100 + value % 11)::DECIMAL(9, 2) AS spend,
           value % 7 < 2 + value % 3 AS active,
           DATE '2024-01-01' + (value % 3 * 90 + value % 13)::INT AS joined,
           ['north', 'south', NULL, 'west'][value * value % 11 % 4 + 1] AS region,
           [value % 3, nullif(value % 5, 2), 0]::FLOAT[] AS scores,
           CASE WHEN value % 4 = 0 THEN MAP {'it''s': value % 9} ELSE MAP {'cat': value % 3} END AS words
    FROM range(200);
    CREATE TABLE assignments AS SELECT value AS node_id, nullif(value % 3, value % 50 + 1) AS cluster_id FROM range(10, 230);";

async fn create_people_fixture() -> Fixture {
    Fixture::with_settings(Settings { partitions: 3, ..Settings::default() }, PEOPLE_SQL).await
}

#[tokio::test]
async fn matches_reference_sql_for_each_column_type() {
    let fixture = create_people_fixture().await;
    fixture.query_rows("CREATE TABLE profile AS SELECT * FROM cluster_profile('people', 'assignments')").await;
    let features = [
        ("feature = 'age' AND value IS NULL", "age"),
        ("feature = 'spend'", "spend"),
        ("feature = 'active'", "active::INT"),
        ("feature = 'joined'", "to_unixtime(joined)"),
        ("feature = 'region' AND value = 'north'", "(region = 'north')::INT"),
        ("feature = 'region' AND value = 'south'", "(region = 'south')::INT"),
        ("feature = 'region' AND value = 'west'", "(region = 'west')::INT"),
        ("feature = 'scores[1]'", "scores[1]"),
        ("feature = 'scores[2]'", "scores[2]"),
        ("feature = 'scores[3]'", "scores[3]"),
        ("feature = 'words[''cat'']'", "coalesce(words['cat'], 0)"),
        ("feature = 'words[''it''''s'']'", "coalesce(words['it''s'], 0)"),
    ];
    assert_eq!(fixture.query_row("SELECT count(*) FROM profile").await, (3 * features.len()).to_string());
    for (feature, expression) in features {
        let query = format!(
            "WITH x AS (SELECT id, ({expression})::DOUBLE AS x FROM people),
             cluster_means AS (SELECT cluster_id, avg(x) AS expected_mean FROM x JOIN assignments ON id = node_id GROUP BY ALL)
             SELECT count(*) FROM profile JOIN cluster_means USING (cluster_id), (SELECT avg(x) AS expected_overall, stddev_pop(x) AS std FROM x)
             WHERE {feature} AND abs(mean - expected_mean) <= 1e-12 * expected_mean AND abs(overall_mean - expected_overall) <= 1e-12 * expected_overall
               AND abs(effect_size - coalesce((expected_mean - expected_overall) / nullif(std, 0), 0)) < 1e-9"
        );
        assert_eq!(fixture.query_row(&query).await, "3", "{feature}");
    }
    let misranked = "SELECT count(*) FROM profile a JOIN profile b USING (cluster_id)
                     WHERE a.rank < b.rank AND abs(a.effect_size) < abs(b.effect_size) - 1e-6";
    assert_eq!(fixture.query_row(misranked).await, "0");
    assert_eq!(fixture.query_row("SELECT min(rank), max(rank), count(DISTINCT rank) FROM profile").await, "1 12 12");
}

#[tokio::test]
async fn is_invariant_to_row_order() {
    let fixture = create_people_fixture().await;
    let shuffled =
        "(SELECT * FROM people ORDER BY random() LIMIT 200), (SELECT * FROM assignments ORDER BY random() LIMIT 220)";
    let expected = fixture.query_rows("SELECT * FROM cluster_profile('people', 'assignments')").await;
    let query = format!("SET datafusion.execution.batch_size = 7; SELECT * FROM cluster_profile({shuffled})");
    assert_eq!(fixture.query_rows(&query).await, expected);
}

#[tokio::test]
async fn formats_dates_and_handles_extreme_scales() {
    let script = "CREATE TABLE t AS
        SELECT value AS id, value / 2 AS cluster_id, DATE '2024-02-27' + value::INT AS day, 1e300 * value AS huge,
               1e-300 * value AS tiny, 1e15 + value AS shifted, 0.1 AS constant, CASE WHEN value > 1 THEN value END AS late
        FROM range(4)";
    let fixture = Fixture::with_settings(Settings::default(), script).await;
    let query = "SELECT feature, value, round(effect_size, 6) FROM cluster_profile('t', 't', exclude => 'cluster_id')
                 WHERE cluster_id = 0 ORDER BY rank";
    // The mean of 0 and 1 is 1 below that of 0 to 3, whose standard deviation is √1.25.
    let expected = [
        "day 2024-02-27 12:00:00 -0.894427",
        "huge NULL -0.894427",
        "shifted NULL -0.894427",
        "tiny NULL -0.894427",
        "constant NULL 0.0",
        "late NULL NULL",
    ];
    assert_eq!(fixture.query_rows(query).await, expected);
}

#[tokio::test]
async fn selects_columns_and_reports_unmatched_nodes() {
    let fixture = create_people_fixture().await;
    let renamed = "(SELECT id AS person, id % 2 AS kind, age FROM people), 'assignments', id => 'person'";
    let query =
        format!("SELECT feature, value FROM cluster_profile({renamed}, columns => 'kind', categorical => 'kind')");
    assert_eq!(fixture.query_rows(&format!("{query} WHERE cluster_id = 0 ORDER BY 2")).await, ["kind 0", "kind 1"]);
    assert_contains(
        &fixture.collect_notices(&query).await,
        "'assignments' has no cluster for 12 nodes of the features subquery, and has 30 nodes",
    );
    let disjoint_query = "SELECT * FROM cluster_profile('people', (SELECT 999 AS id, 0 AS cluster_id))";
    let expected_error = "shares no id with 'people': it has ids such as 999, and 'people' has ids such as 0";
    fixture.assert_error_contains(disjoint_query, expected_error).await;
    assert!(
        fixture.query_rows("SELECT * FROM cluster_profile((SELECT id FROM people), 'assignments')").await.is_empty()
    );
    assert!(
        fixture
            .query_rows("SELECT * FROM cluster_profile('people', (SELECT * FROM assignments LIMIT 0))")
            .await
            .is_empty()
    );
}

#[tokio::test]
async fn rejects_profile_above_limits() {
    let build_wide_table = |node_count| {
        format!("SELECT value AS id, value AS cluster_id, MAP {{value: 1}} AS words FROM range({node_count})")
    };
    let fixture = Fixture::with_settings(Settings { memory_limit: 16 << 20, ..Settings::default() }, "SELECT 1").await;
    let build_query = |node_count| {
        format!(
            "WITH t AS ({}) SELECT * FROM cluster_profile('t', 't', columns => 'words')",
            build_wide_table(node_count)
        )
    };
    fixture.assert_error_contains(&build_query(1000), "the profile needs an estimated").await;
    let expected_error = "10,001 features of 10,001 clusters exceed the limit of 100,000,000 rows";
    fixture.assert_error_contains(&build_query(10_001), expected_error).await;
}

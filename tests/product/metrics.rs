//! The four aggregates that compare clusters with labels.

use graphcluster::Settings;

use crate::fixture::Fixture;

const ALL_METRICS: &str = "cluster_accuracy(l, c), cluster_nmi(l, c), cluster_ari(l, c), cluster_f1(l, c)";

/// A label and a cluster for each `n` below 1,000, and the expected scores from scikit-learn 1.9:
/// `accuracy_score` and macro `f1_score` after SciPy's `linear_sum_assignment`,
/// `normalized_mutual_info_score` and `adjusted_rand_score`.
const REFERENCE: [(&str, &str, [f64; 4]); 7] = [
    ("n % 4", "(n % 4 + (n % 7) / 5 + (n % 11) / 10) % 4", [0.65, 0.468059164513, 0.369801272545, 0.64999848796]),
    ("(n * n) % 7", "((n * n) % 7 + (n % 13) / 9) % 9", [0.693, 0.700771610365, 0.542399249262, 0.770326731593]),
    ("(n * n) % 11", "((n * n) % 11) / 4 + (n % 17) / 16", [0.515, 0.610080233825, 0.455014202982, 0.350691902175]),
    ("n % 3", "(n * n) / 77 % 5", [0.217, 0.000667940074, -0.002073401007, 0.266873861877]),
    ("n % 3 / 2", "n * 0", [0.667, 0.0, 0.0, 0.400119976005]),
    ("n * 0", "n * 0", [1.0, 1.0, 1.0, 1.0]),
    ("n", "n + 5", [1.0, 1.0, 1.0, 1.0]),
];

async fn create_range_fixture() -> Fixture {
    let script = "SET datafusion.execution.batch_size = 64; CREATE TABLE t AS SELECT value AS n FROM range(1000)";
    Fixture::with_settings(Settings { partitions: 3, ..Settings::default() }, script).await
}

#[tokio::test]
async fn matches_scikit_learn() {
    let fixture = create_range_fixture().await;
    for (label, cluster, expected) in REFERENCE {
        for label in [label.to_owned(), format!("arrow_cast('class ' || ({label}), 'Dictionary(Int32, Utf8)')")] {
            let row = fixture
                .query_row(&format!("SELECT {ALL_METRICS} FROM (SELECT {label} AS l, {cluster} AS c FROM t)"))
                .await;
            for (actual, expected) in row.split(' ').zip(expected) {
                assert!((actual.parse::<f64>().unwrap() - expected).abs() < 1e-9, "{label}, {cluster}: {row}");
            }
        }
    }
}

#[tokio::test]
async fn scores_each_group_and_skips_nulls() {
    let fixture = create_range_fixture().await;
    let pairs = "SELECT n / 500 AS half, nullif(n % 3, 2) AS l, CASE WHEN n < 500 THEN n % 3 END AS c FROM t";
    let rows = fixture.query_rows(&format!("SELECT {ALL_METRICS} FROM ({pairs}) GROUP BY half ORDER BY half")).await;
    assert_eq!(rows, ["1.0 1.0 1.0 1.0", "NULL NULL NULL NULL"]);
    fixture.assert_error_contains("SELECT cluster_nmi(DISTINCT n, n % 2) FROM t", "does not take DISTINCT").await;
}

#[tokio::test]
async fn rejects_matching_above_limit() {
    let query = "SELECT cluster_f1(value / 2, (value + 1) / 2) FROM range(10000)";
    create_range_fixture().await.assert_error_contains(query, "cluster_f1: 5000 groups overlap 5001 others").await;
}

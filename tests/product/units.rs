//! Clustering is robust to units, constant columns, outliers and high-dimensional lists.

use graphcluster::Settings;

use crate::fixture::Fixture;

/// 600 nodes of mixed columns in four groups that overlap. Node `n` belongs to group `n % 4`.
const PLANTED_GRAPH_SQL: &str = "
    CREATE VIEW random_values AS SELECT value AS n,
        abs(sin(value * 12.9898) * 43758.5453) % 1 AS a, abs(sin(value * 78.233) * 43758.5453) % 1 AS b,
        abs(sin(value * 37.719) * 43758.5453) % 1 AS c, abs(sin(value * 93.989) * 43758.5453) % 1 AS d
    FROM range(3000);
    CREATE TABLE people AS SELECT n AS id,
        (20 + 12 * (n % 4) + 20 * a)::INT AS age,
        exp([6, 8, 9, 7][n % 4 + 1] + 1.5 * b) AS income,
        (19000 + 400 * (n % 2) + 600 * c)::INT::DATE AS joined,
        d < [0.1, 0.2, 0.9, 0.8][n % 4 + 1] AS member,
        ['north', 'south', 'west'][(100 * a)::INT % 3 + 1] AS region,
        [c + n % 4 / 2, d - n % 2] AS taste
    FROM random_values WHERE n < 600;
    CREATE TABLE links AS
    SELECT n % 600 AS src, 4 * (150 * a)::INT + CASE WHEN b < 0.5 THEN n % 4 ELSE (4 * c)::INT END AS dst FROM random_values;
    CREATE TABLE no_links AS SELECT * FROM links WHERE false";

/// Returns the fraction of nodes whose cluster from `columns` matches their cluster in the table `baseline`.
async fn compute_agreement(fixture: &Fixture, function: &str, edges: &str, columns: &str) -> f64 {
    let query = format!(
        "SELECT cluster_accuracy(b.cluster_id, a.cluster_id)
         FROM {function}('{edges}', (SELECT {columns} FROM people), 4) a JOIN baseline b USING (node_id)"
    );
    fixture.query_row(&query).await.parse().unwrap()
}

async fn fit_baseline(fixture: &Fixture, function: &str, edges: &str) {
    let query = format!(
        "CREATE OR REPLACE TABLE baseline AS SELECT * FROM {function}('{edges}', 'people', 4);
         SELECT cluster_accuracy(node_id % 4, cluster_id) > 0.8 FROM baseline"
    );
    assert_eq!(fixture.query_row(&query).await, "true", "{function}");
}

#[tokio::test]
async fn is_invariant_to_units_and_constant_columns() {
    let fixture = Fixture::with_settings(Settings::default(), PLANTED_GRAPH_SQL).await;
    for function in ["graph_cluster", "r2fgc_cluster", "dsagc_cluster"] {
        fit_baseline(&fixture, function, "links").await;
        for columns in [
            "* REPLACE (income * 1e9 AS income)",
            "* REPLACE (age / 1e9 AS age, [taste[1] * 1e9, taste[2]] AS taste)",
            "*, 7 AS constant, 'same' AS country, [1, 2] AS fixed",
        ] {
            let agreement = compute_agreement(&fixture, function, "links", columns).await;
            assert!(agreement >= 0.99, "{function} with {columns}: {agreement}");
        }
    }
}

#[tokio::test]
async fn is_robust_to_outliers() {
    let fixture = Fixture::with_settings(Settings::default(), PLANTED_GRAPH_SQL).await;
    fit_baseline(&fixture, "graph_cluster", "no_links").await;
    let columns = "* REPLACE (CASE WHEN id < 3 THEN 1e15 ELSE income END AS income)";
    let agreement = compute_agreement(&fixture, "graph_cluster", "no_links", columns).await;
    assert!(agreement >= 0.9, "{agreement}");
}

#[tokio::test]
async fn balances_wide_list_and_scalar_columns() {
    let fixture = Fixture::new().await;
    // The list encodes `id % 2`, and the two scalar columns encode `id % 3`.
    let items: Vec<_> = (1..=200).map(|index| format!("id % 2 + sin(id * id * {index}.7) / 4")).collect();
    let query = format!(
        "SELECT cluster_accuracy(node_id % 6, cluster_id) > 0.95
         FROM graph_cluster((SELECT * FROM edges WHERE false), (SELECT *, [{}] AS wide FROM nodes), 6)",
        items.join(", ")
    );
    assert_eq!(fixture.query_row(&query).await, "true");
}

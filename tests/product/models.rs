//! `save_model` and `cluster_predict`.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use graphcluster::datafusion::object_store::memory::InMemory;
use tempfile::TempDir;

use crate::command::run_successfully;
use crate::fixture::{Fixture, GRAPH_SQL, assert_contains};

/// The nodes of [`GRAPH_SQL`] with a column of each feature type.
const MIXED_SQL: &str = "
    CREATE TABLE mixed AS
    SELECT id, x, y * 1e6 AS income, CASE WHEN id % 7 > 0 THEN 'region ' || (id % 3) END AS region,
           make_array(x + 1, y, cos(id), sin(3 * id)) AS taste, DATE '2020-01-01' + CAST(40 * (id % 3) + id % 11 AS INT) AS joined
    FROM nodes;";

/// Clusters `mixed` into the table `fitted`. Returns the fixture, the temporary directory and the quoted model path.
async fn fit_and_save(method: &str) -> (Fixture, TempDir, String) {
    let (fixture, directory) = (Fixture::new().await, tempfile::tempdir().unwrap());
    let model = format!("'{}'", directory.path().join("new directory/model").display());
    let fit = format!("SELECT * FROM {method}('edges', 'mixed', 3, save_model => {model})");
    fixture.query_rows(&format!("{MIXED_SQL} CREATE TABLE fitted AS {fit}")).await;
    (fixture, directory, model)
}

/// Counts the nodes that `call` assigns to the same cluster as `fitted` does.
fn build_agreement_query(call: &str) -> String {
    format!("SELECT count(*) FROM {call} JOIN fitted USING (node_id, cluster_id)")
}

#[tokio::test]
async fn saved_model_reproduces_clusters_for_every_method() {
    for method in ["graph_cluster", "r2fgc_cluster", "dsagc_cluster"] {
        let (fixture, _directory, model) = fit_and_save(method).await;
        assert_eq!(
            fixture.query_row(&build_agreement_query(&format!("cluster_predict({model}, 'edges', 'mixed')"))).await,
            "120"
        );
        let difference_query = format!("SELECT * FROM {method}('edges', 'mixed', 3) EXCEPT SELECT * FROM fitted");
        assert!(fixture.query_rows(&difference_query).await.is_empty(), "saving changed the result of {method}");
    }
}

#[test]
fn predicts_new_nodes_in_new_process() {
    let directory = tempfile::tempdir().unwrap();
    let run_sql = |query: &str| {
        run_successfully(directory.path(), &["sql", "--format", "csv", &format!("{GRAPH_SQL}{MIXED_SQL}{query}")])
    };
    run_sql(
        "COPY (SELECT * FROM graph_cluster('edges', (SELECT * FROM mixed WHERE id < 99), 3,
               unknown_nodes => 'drop', save_model => 'model')) TO 'fitted.parquet'",
    );
    let stdout = run_sql("
        CREATE VIEW today AS
        SELECT joined, 'spare' AS note, taste, CASE WHEN id < 99 THEN region ELSE 'abroad' END AS \"Region\", income, id, x
        FROM mixed;
        SELECT count(*) FROM cluster_predict('model', 'edges', 'today') new
        JOIN 'fitted.parquet' old ON old.node_id = new.node_id % 3 AND old.cluster_id = new.cluster_id");
    assert_eq!(stdout.lines().last(), Some("120"));
}

#[tokio::test]
async fn predicts_one_or_zero_nodes_without_edges() {
    let (fixture, _directory, model) = fit_and_save("graph_cluster").await;
    for (filter, expected_count) in [("id = 50", "1"), ("id < 0", "0")] {
        let tables = format!("(SELECT * FROM edges LIMIT 0), (SELECT * FROM mixed WHERE {filter})");
        let call = format!("cluster_predict({model}, {tables}, probabilities => true)");
        assert_eq!(fixture.query_row(&build_agreement_query(&call)).await, expected_count);
    }
}

#[tokio::test]
async fn accepts_text_for_date_column() {
    let (fixture, _directory, model) = fit_and_save("graph_cluster").await;
    let build_query = |joined| {
        format!(
            "SELECT * FROM cluster_predict({model}, 'edges', (SELECT * REPLACE ({joined} AS joined) FROM mixed), probabilities => true)"
        )
    };
    let expected = fixture.query_rows(&build_query("joined")).await;
    for text in ["joined::VARCHAR", "to_char(joined, '%d %b %Y')"] {
        assert_eq!(fixture.query_rows(&build_query(text)).await, expected, "{text}");
    }
}

#[tokio::test]
async fn model_keeps_previous_cluster_ids() {
    let (fixture, _directory, model) = fit_and_save("graph_cluster").await;
    let previous = "(SELECT id, 30 - 7 * (id % 3) AS cluster_id FROM nodes)";
    fixture
        .query_rows(&format!(
            "SELECT * FROM graph_cluster('edges', 'nodes', 3, previous => {previous}, save_model => {model})"
        ))
        .await;
    let count_query = format!(
        "SELECT count(*) FROM cluster_predict({model}, 'edges', 'nodes', probabilities => true)
         WHERE cluster_id = 30 - 7 * (node_id % 3) AND probabilities[3 - node_id % 3] = confidence"
    );
    assert_eq!(fixture.query_row(&count_query).await, "120");
}

#[tokio::test]
async fn edge_only_model_assigns_new_nodes_by_neighbors() {
    let (fixture, _directory, model) = fit_and_save("graph_cluster").await;
    let fit = format!("SELECT * FROM graph_cluster('edges', NULL, 3, save_model => {model})");
    fixture.query_rows(&format!("CREATE OR REPLACE TABLE fitted AS {fit}")).await;
    // The new node sorts first, which shifts every node index, and the id type is now INT instead of BIGINT.
    let edges =
        "(SELECT CAST(src AS INT) AS src, CAST(dst AS INT) AS dst FROM (SELECT * FROM edges UNION ALL SELECT -1, 2))";
    let call = format!("cluster_predict({model}, {edges}, NULL)");
    assert_eq!(fixture.query_row(&build_agreement_query(&call)).await, "120");
    assert_eq!(
        fixture
            .query_row(&format!("SELECT count(DISTINCT cluster_id), count(*) FROM {call} WHERE node_id IN (-1, 2)"))
            .await,
        "1 2"
    );
}

#[tokio::test]
async fn reports_mismatched_feature_columns() {
    let (fixture, _directory, model) = fit_and_save("graph_cluster").await;
    for (features, expected) in [
        ("(SELECT * EXCLUDE (income) FROM mixed)", "the model needs the column 'income'"),
        ("(SELECT * REPLACE (x AS taste) FROM mixed)", "lists of numbers in column 'taste'"),
        ("(SELECT * REPLACE (make_array(x, x) AS taste) FROM mixed)", "taste"),
        ("NULL", "but features is NULL"),
    ] {
        fixture
            .assert_error_contains(&format!("SELECT * FROM cluster_predict({model}, 'edges', {features})"), expected)
            .await;
    }
}

#[tokio::test]
async fn rejects_missing_corrupt_or_newer_model() {
    let (fixture, _directory, model) = fit_and_save("graph_cluster").await;
    let (path, query) = (model.trim_matches('\''), format!("SELECT * FROM cluster_predict({model}, 'edges', 'mixed')"));
    let original = fs::read(path).unwrap();
    let replace_byte = |index: usize, byte: u8| [&original[..index], &[byte], &original[index + 1..]].concat();
    let version_offset = original.windows(11).position(|text| text == br#""version":""#).unwrap() + 11;
    for (bytes, expected) in [
        (original[..original.len() / 2].to_vec(), "is damaged"),
        (replace_byte(original.len() - 9, !original[original.len() - 9]), "the checksum does not match"),
        (replace_byte(version_offset, b'7'), "is a model of version 7"),
        (b"id,x\n1,2\n".to_vec(), "is not a model"),
        (Vec::new(), "is not a model"),
    ] {
        fs::write(path, bytes).unwrap();
        fixture.assert_error_contains(&query, expected).await;
    }
    fs::remove_file(path).unwrap();
    fixture.assert_error_contains(&query, "there is no model at").await;
}

#[tokio::test]
async fn only_successful_fit_replaces_only_a_model() {
    let (fixture, _directory, model) = fit_and_save("graph_cluster").await;
    let path = Path::new(model.trim_matches('\''));
    let build_fit = |k| format!("SELECT * FROM graph_cluster('edges', 'nodes', {k}, save_model => {model})");
    let original = fs::read(path).unwrap();
    fixture.query_rows(&format!("EXPLAIN {}; CREATE VIEW unread AS {}", build_fit(2), build_fit(2))).await;
    fixture.assert_error_contains(&build_fit(500), "above the number of nodes").await;
    assert!(fs::read(path).unwrap() == original);
    fixture.query_rows(&build_fit(2)).await;
    assert!(fs::read(path).unwrap() != original);
    assert_eq!(path.parent().unwrap().read_dir().unwrap().count(), 1);

    fs::write(path, "id,x\n1,2\n").unwrap();
    fixture.assert_error_contains(&build_fit(2), "exists and is not a model").await;
    assert_eq!(fs::read_to_string(path).unwrap(), "id,x\n1,2\n");
}

#[tokio::test]
async fn model_url_uses_object_store_and_rejects_secrets() {
    let fixture = Fixture::new().await;
    let build_fit = |url| format!("SELECT * FROM graph_cluster('edges', 'nodes', 3, save_model => '{url}')");
    fixture.assert_error_contains(&build_fit("memory://lake/models/a"), "no object store").await;
    fixture.session.context().register_object_store(&"memory://lake".parse().unwrap(), Arc::new(InMemory::new()));
    fixture.query_rows(&format!("{0}; CREATE TABLE fitted AS {0}", build_fit("memory://lake/models/a"))).await;
    assert_eq!(
        fixture.query_row(&build_agreement_query("cluster_predict('memory://lake/models/a', 'edges', 'nodes')")).await,
        "120"
    );

    for url in ["memory://me:hunter2@lake/a", "memory://lake/a?token=hunter2"] {
        let error = fixture.query_batches(&format!("EXPLAIN {}", build_fit(url))).await.unwrap_err().to_string();
        assert_contains(&error, "cannot have a password");
        assert!(!error.contains("hunter2"), "{error}");
    }
}

/// The first release of the format wrote these files. Never regenerate them.
#[tokio::test]
async fn version_1_models_predict() {
    let fixture = Fixture::new().await;
    fixture.query_rows(MIXED_SQL).await;
    for (name, features) in [("mixed", "'mixed'"), ("edges", "NULL")] {
        let model = format!("{}/tests/models/v1-{name}.safetensors", env!("CARGO_MANIFEST_DIR"));
        let correct_count_query = format!(
            "SELECT count(*) FROM cluster_predict('{model}', 'edges', {features}) WHERE cluster_id = node_id % 3"
        );
        assert_eq!(fixture.query_row(&correct_count_query).await, "120", "{name}");
    }
}

//! `graphcluster report`.

use std::fs;
use std::path::Path;

use crate::command::{CommandOutput, run_command, run_successfully};
use crate::fixture::{GRAPH_SQL, assert_contains};

/// The three planted clusters of [`GRAPH_SQL`], with ten nodes of the last reassigned to the first.
const CLUSTERS_SQL: &str = "CREATE TABLE clusters AS
    SELECT id AS node_id, CASE WHEN id % 3 = 2 AND id < 30 THEN 0 ELSE id % 3 END AS cluster_id FROM nodes;";

/// Runs `graphcluster report` on the tables that `script` defines, with the output `report.html` in `directory`.
fn run_report(directory: &Path, script: &str, flags: &[&str]) -> CommandOutput {
    fs::write(directory.join("tables.sql"), script).unwrap();
    run_command(directory, &[&["report", "--file", "tables.sql", "--output", "report.html"], flags].concat())
}

/// Asserts that [`run_report`] succeeds, and returns the HTML.
fn write_report(directory: &Path, script: &str, flags: &[&str]) -> String {
    let output = run_report(directory, script, flags);
    assert_eq!((output.status, output.stdout.as_str()), (0, ""), "{}", output.stderr);
    fs::read_to_string(directory.join("report.html")).unwrap()
}

/// Writes the report of [`GRAPH_SQL`] and [`CLUSTERS_SQL`], with each table read from a file.
fn write_planted_report(directory: &Path) -> String {
    let copy_statements = "COPY edges TO 'e.csv'; COPY nodes TO 'f.parquet'; COPY clusters TO 'c.parquet'";
    run_successfully(directory, &["sql", &format!("{GRAPH_SQL} {CLUSTERS_SQL} {copy_statements}")]);
    let flags = ["--table", "edges=e.csv", "--table", "features=f.parquet", "--table", "clusters=c.parquet"];
    write_report(directory, "", &flags)
}

/// Writes a report whose title, ids, column names and values contain HTML, template and SQL syntax.
fn write_markup_report(directory: &Path) -> String {
    let script = r#"
        CREATE TABLE features AS
        SELECT '<script>' || value || '</script>' AS "it's ""id""", value % 2 AS "<img src=x>", 1 AS "'); DROP TABLE edges; --",
               ['</title><b>', '"{{ 7 * 7 }}&amp;'][value % 2 + 1] AS "select"
        FROM range(40);
        CREATE TABLE edges AS SELECT '<script>' || value || '</script>' AS "from", '<script>' || ((value + 2) % 40) || '</script>' AS "to" FROM range(40);
        CREATE TABLE clusters AS SELECT "it's ""id""", ['" onclick="x', '</svg><hr>'][1 + "<img src=x>"] AS cluster_id FROM features;"#;
    let flags = ["--title", "</title><iframe>", "--id", "it's \"id\"", "--exclude", "'); DROP TABLE edges; --"];
    write_report(directory, script, &flags)
}

/// Writes a report of 200 clusters, with node ids of over 300 characters.
fn write_large_report(directory: &Path) -> String {
    let script = "
        CREATE TABLE features AS SELECT repeat('&', 300) || value AS id, value % 200 AS x, DATE '2020-01-01' + (value % 200 * 9)::INT AS day FROM range(3000);
        CREATE TABLE edges AS SELECT repeat('&', 300) || (value % 3000) AS src, repeat('&', 300) || ((value + 200 + value / 3000) % 3000) AS dst FROM range(6000);
        CREATE TABLE clusters AS SELECT id, x AS cluster_id FROM features;";
    write_report(directory, script, &[])
}

#[test]
fn output_is_deterministic() {
    let directory = tempfile::tempdir().unwrap();
    let html = write_planted_report(directory.path());
    assert_contains(&html, "120 members in 3 clusters, with 480 links");
    assert!(html == write_planted_report(directory.path()));
}

#[test]
fn escapes_markup_and_loads_no_resources() {
    let html = write_markup_report(tempfile::tempdir().unwrap().path());
    assert!(!html.contains("<script") && !html.contains("<img") && !html.contains("http:") && !html.contains("url("));
}

#[test]
fn large_report_is_under_2_mb() {
    let html = write_large_report(tempfile::tempdir().unwrap().path());
    assert!(html.len() < 2_000_000, "{}", html.len());
    assert_contains(&html, "earlier day");
    assert_contains(&html, ">2020-01-01<");
}

#[test]
fn handles_no_features_no_edges_and_single_cluster() {
    let directory = tempfile::tempdir().unwrap();
    let render_page =
        |script: &str, flags: &[&str]| write_report(directory.path(), &format!("{GRAPH_SQL} {script}"), flags);
    let html = render_page(CLUSTERS_SQL, &[]);
    assert!(html.matches("<circle").count() == 120 && !html.contains("stands out"));
    let html = render_page(&format!("{CLUSTERS_SQL} CREATE OR REPLACE TABLE edges (src INT, dst INT)"), &[]);
    assert_contains(&html, "There are no links to judge the clusters by");
    assert_contains(&html, "There is no map");
    let html = render_page(
        "CREATE TABLE clusters AS SELECT id, 1 AS cluster_id FROM nodes WHERE id < 3",
        &["--unknown-nodes", "keep"],
    );
    assert_contains(&html, "There is only one cluster");
    assert_contains(&html, "3 members in 1 cluster, with 24 links");
    let html = render_page("CREATE TABLE clusters AS SELECT id, id % 2 AS cluster_id FROM nodes", &[]);
    assert_contains(&html, "The links do not follow these clusters");
}

#[test]
fn reports_edge_weights_unless_disabled() {
    let directory = tempfile::tempdir().unwrap();
    let script = format!(
        "{GRAPH_SQL} {CLUSTERS_SQL} CREATE OR REPLACE TABLE edges AS SELECT src AS a, dst AS b, 2 AS weight, 0 AS c FROM edges"
    );
    assert_contains(&write_report(directory.path(), &script, &["--src", "a", "--dst", "b"]), "counted by their weight");
    assert!(
        !write_report(directory.path(), &script, &["--src", "a", "--dst", "b", "--weight", "NULL"])
            .contains("by their weight")
    );
}

#[test]
fn joins_integer_and_string_ids_by_exact_text() {
    let directory = tempfile::tempdir().unwrap();
    let directory = directory.path();
    let script = format!(
        "{GRAPH_SQL} {CLUSTERS_SQL} COPY edges TO 'e.csv'; COPY clusters TO 'c.csv';
         COPY (SELECT id::VARCHAR AS id, x, y FROM nodes UNION ALL VALUES ('007', 0, 0), ('new', 0, 0)) TO 'f.csv'"
    );
    run_successfully(directory, &["sql", &script]);
    let tables = ["--table", "edges=e.csv", "--table", "features=f.csv", "--table", "clusters=c.csv"];
    assert_eq!(write_report(directory, "", &tables).matches("<circle").count(), 120);
}

#[test]
fn plot_excludes_uninformative_string_columns() {
    let directory = tempfile::tempdir().unwrap();
    let features = "CREATE TABLE features AS SELECT *, 'g' || (id % 3) AS kind, 'h' || (id % 2) AS half FROM nodes";
    let script = format!("{GRAPH_SQL} {CLUSTERS_SQL} {features}");
    let CommandOutput { status, stderr, .. } = run_report(directory.path(), &script, &["--exclude", "x"]);
    assert_eq!(status, 0, "{stderr}");
    assert_contains(&stderr, "graph_cluster: 120 nodes in 'features', by id; features: y, kind (3 categories).");
    assert_eq!(stderr.matches("distinct edges").count(), 1, "{stderr}");
}

#[test]
fn failure_prints_cause_and_keeps_previous_output() {
    let directory = tempfile::tempdir().unwrap();
    let directory = directory.path();
    fs::write(directory.join("report.html"), "old").unwrap();
    let partial_clusters = "CREATE TABLE clusters AS SELECT value AS id, value % 2 AS cluster_id FROM range(50)";
    let too_many_clusters = "CREATE TABLE clusters AS SELECT value AS id, value AS cluster_id FROM range(1001)";
    for (script, flags, expected_status, expected_error) in [
        ("", &[][..], 1, "the report requires a table named 'clusters'"),
        (partial_clusters, &[], 1, "The flag for unknown_nodes is --unknown-nodes."),
        (too_many_clusters, &[], 1, "from 1 to 1,000 clusters, but 'clusters' has 1,001"),
        (CLUSTERS_SQL, &["--weight", "amount"], 1, "names the column 'amount', which is missing from 'edges'"),
        (CLUSTERS_SQL, &["--exclude", "x"], 1, "there is no table named 'features'"),
        (CLUSTERS_SQL, &["--unknown-nodes", "maybe"], 2, "error, drop, keep"),
    ] {
        let output = run_report(directory, &format!("{GRAPH_SQL} {script}"), flags);
        assert_contains(&output.stderr, expected_error);
        assert_eq!(output.status, expected_status);
    }
    assert_eq!(run_command(directory, &["report", "--output", "clusters.parquet"]).status, 2);
    assert_eq!(fs::read_to_string(directory.join("report.html")).unwrap(), "old");
    assert_eq!(directory.read_dir().unwrap().count(), 2);
}

/// Run with `--ignored`. These tests fail if Chromium is not installed.
mod in_browser {
    use super::*;
    use crate::browser::evaluate_in_browser;

    #[test]
    #[ignore = "needs Chromium"]
    fn displays_sql_function_results() {
        let directory = tempfile::tempdir().unwrap();
        let directory = directory.path();
        let query = "SELECT round(sum(modularity), 2),
                            (SELECT round(100 * sum(edges * (1 + (cluster_id = other_cluster)::INT)) FILTER (WHERE cluster_id = other_cluster) / 960.0)
                             FROM cluster_links('edges', 'clusters'))::INT
                     FROM cluster_quality('edges', 'clusters')";
        let csv =
            run_successfully(directory, &["sql", "--format", "csv", &format!("{GRAPH_SQL} {CLUSTERS_SQL} {query}")]);
        let (modularity, internal_percent) = csv.lines().last().unwrap().split_once(',').unwrap();

        write_planted_report(directory);
        let [text, overview_rows, features, marker_counts, misplaced_count] = evaluate_in_browser(
            &directory.join("report.html"),
            1200,
            [
                "page.body.innerText",
                "selectAll('.overview tbody tr').map(row => [...row.cells].slice(0, 3).map(cell => cell.innerText).join(' '))",
                "selectAll('#cluster-1 .features tbody tr').map(row => row.innerText.trim())",
                "selectAll('svg g').map(group => group.children.length)",
                // Counts the markers of cluster 1 whose nearest neighbor on the screen is in another cluster.
                "selectAll('g.color-1 circle').filter(marker => {
                     const getDistance = other => Math.hypot(...['x', 'y'].map(axis =>
                         other.getBoundingClientRect()[axis] - marker.getBoundingClientRect()[axis]));
                     const getMinDistance = selector =>
                         Math.min(...selectAll(selector).filter(other => other != marker).map(getDistance));
                     return getMinDistance('g:not(.color-1) circle') <= getMinDistance('g.color-1 circle');
                 }).length",
            ],
        );
        assert_contains(&text, "120 members in 3 clusters, with 480 links");
        assert_contains(&text, &format!("{internal_percent}% of all links join two members of the same cluster"));
        assert_contains(&text, &format!("Modularity\n{modularity}"));
        assert_eq!(overview_rows, "Cluster 0 50 42%,Cluster 1 40 33%,Cluster 2 30 25%");
        // In cluster 1, the mean of x equals the overall mean, and the mean of y is about 8 against 4 overall.
        assert!(features.starts_with("y\t8.") || features.starts_with("y\t7.9"), "{features}");
        assert!(!features.contains('x'), "{features}");
        assert_eq!((marker_counts.as_str(), misplaced_count.as_str()), ("50,40,30", "0"));
    }

    #[test]
    #[ignore = "needs Chromium"]
    fn displays_markup_as_text() {
        let directory = tempfile::tempdir().unwrap();
        write_markup_report(directory.path());
        let [injected_count, title, text, id, tooltip] = evaluate_in_browser(
            &directory.path().join("report.html"),
            1200,
            [
                "selectAll('script, img, iframe, hr, link, [onclick], [src]').length",
                "page.title",
                "page.body.innerText",
                "selectAll('.node-id')[0].innerText",
                "selectAll('circle')[0].textContent",
            ],
        );
        assert_eq!((injected_count.as_str(), title.as_str()), ("0", "</title><iframe>"));
        for expected in
            ["<img src=x>", "select: </title><b>", "select: \"{{ 7 * 7 }}&amp;", "</svg><hr>", "\" onclick=\"x"]
        {
            assert_contains(&text, expected);
        }
        assert!(id.starts_with("<script>") && id.ends_with("</script>"), "{id}");
        assert!(tooltip.starts_with("<script>"), "{tooltip}");
    }

    #[test]
    #[ignore = "needs Chromium"]
    fn large_report_fits_viewport_width() {
        let directory = tempfile::tempdir().unwrap();
        write_large_report(directory.path());
        let expressions = [
            "page.documentElement.scrollWidth - page.documentElement.clientWidth",
            "selectAll('.card').length",
            "selectAll('.card').filter(card => card.checkVisibility()).length",
        ];
        for width in [390, 1200] {
            let actual = evaluate_in_browser(&directory.path().join("report.html"), width, expressions);
            assert_eq!(actual, ["0", "200", "12"], "{width}");
        }
    }
}

//! The `graphcluster` command, without a terminal.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use crate::fixture::{GRAPH_SQL, assert_contains, build_endless_call};

pub fn build_command(directory: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_graphcluster"));
    command.args(arguments).current_dir(directory).env_remove("LD_LIBRARY_PATH").stdin(Stdio::null());
    command
}

pub struct CommandOutput {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

pub fn run_command(directory: &Path, arguments: &[&str]) -> CommandOutput {
    let output = build_command(directory, arguments).output().unwrap();
    CommandOutput {
        status: output.status.code().expect("the command was terminated by a signal"),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

/// Asserts exit status 0, and returns standard output.
pub fn run_successfully(directory: &Path, arguments: &[&str]) -> String {
    let CommandOutput { status, stdout, stderr } = run_command(directory, arguments);
    assert_eq!(status, 0, "{arguments:?}\n{stderr}");
    stdout
}

#[test]
fn prints_rows_to_stdout_and_notices_to_stderr() {
    let directory = tempfile::tempdir().unwrap();
    let print_rows = |format, query| run_successfully(directory.path(), &["sql", "--format", format, query]);
    let query = "CREATE TABLE t AS SELECT 'a,b' AS s, NULL::INT AS n; SELECT * FROM t";
    assert_eq!(print_rows("csv", query), "s,n\n\"a,b\",\n");
    assert_eq!(print_rows("json", query), "{\"s\":\"a,b\",\"n\":null}\n");
    assert_eq!(
        print_rows("table", query),
        "+-----+------+\n| s   | n    |\n+-----+------+\n| a,b | NULL |\n+-----+------+\n"
    );
    assert_eq!(print_rows("csv", "SELECT 1 AS a WHERE false"), "a\n");
    let CommandOutput { stdout, stderr, .. } =
        run_command(directory.path(), &["sql", "--format", "csv", "SELECT [1, 2] AS pair"]);
    assert!(stdout.is_empty() && stderr.contains("column 'pair' has the nested type"), "{stderr}");

    let query = "SELECT count(*) AS n FROM normalized_adjacency((SELECT 1 AS src, 2 AS dst))";
    let CommandOutput { stdout, stderr, .. } =
        run_command(directory.path(), &["sql", "--format", "csv", "--threads", "1", query]);
    assert_eq!(stdout, "n\n4\n");
    assert!(stderr.lines().all(|line| line.starts_with("normalized_adjacency: ")) && !stderr.is_empty(), "{stderr}");
}

#[test]
fn output_files_round_trip() {
    let directory = tempfile::tempdir().unwrap();
    for extension in ["parquet", "csv", "tsv", "json", "jsonl", "arrow", "arrows"] {
        for partition in 1..=2 {
            let path = format!("{extension}/part={partition}/rows.{extension}");
            assert_eq!(
                run_successfully(directory.path(), &["sql", "--output", &path, "SELECT value AS n FROM range(5)"]),
                ""
            );
        }
        let (file_table, directory_table) =
            (format!("one={extension}/part=1/rows.{extension}"), format!("both={extension}"));
        let query = "SELECT (SELECT sum(n) FROM one) AS a, sum(n) AS b, max(part) AS c FROM both";
        let actual = run_successfully(
            directory.path(),
            &["sql", "--format", "csv", "--table", &file_table, "--table", &directory_table, query],
        );
        assert_eq!(actual, "a,b,c\n10,20,2\n", "{extension}");
    }
}

#[test]
fn writes_arrow_batches_with_different_dictionaries() {
    let directory = tempfile::tempdir().unwrap();
    let query = "SELECT arrow_cast('n' || value, 'Dictionary(Int32, Utf8)') AS id FROM range(20000)";
    run_successfully(directory.path(), &["sql", "--output", "ids.arrow", query]);
    let query = "SELECT count(DISTINCT id) AS n FROM 'ids.arrow'";
    assert_eq!(run_successfully(directory.path(), &["sql", "--format", "csv", query]), "n\n20000\n");
}

#[test]
fn reads_sql_from_files_and_stdin() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("a.sql"), "CREATE TABLE t AS SELECT ';' AS s -- no semicolon").unwrap();
    fs::write(directory.path().join("b.sql"), "\u{feff}SELECT * FROM t;").unwrap();
    assert_eq!(
        run_successfully(directory.path(), &["sql", "--format", "csv", "--file", "a.sql", "--file", "b.sql"]),
        "s\n;\n"
    );
    assert_eq!(
        run_successfully(directory.path(), &["sql", "--format", "csv", "--file", "a.sql", "SELECT s FROM t"]),
        "s\n;\n"
    );

    let mut command = build_command(directory.path(), &["sql", "--format", "csv"]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"SELECT 1 AS a; SELECT 2 AS b").unwrap();
    assert_eq!(child.wait_with_output().unwrap().stdout, b"a\n1\nb\n2\n");
}

#[test]
fn exits_with_2_on_usage_error_and_1_on_failure() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("corrupt.parquet"), "not Parquet").unwrap();
    let training_query = format!("{GRAPH_SQL} SELECT * FROM graph_cluster('edges', 'nodes', 3)");
    for (arguments, expected_status, expected_error) in [
        (&["--table", "edges", "SELECT 1"][..], 2, "expected NAME=PATH"),
        (&["--output", "x.xls", "SELECT 1"], 2, "ends in .parquet"),
        (&["--threads", "0", "SELECT 1"], 2, "--threads"),
        (&["--memory-limit", "lots", "SELECT 1"], 2, "as in 512M or 4G"),
        (&["--file", "a.sql"], 1, "error: cannot read a.sql"),
        (&["--table", "t=missing.csv", "SELECT 1"], 1, "error: cannot read missing.csv"),
        (&["--table", "t=corrupt.parquet", "SELECT 1"], 1, "error: cannot read corrupt.parquet"),
        (&["--output", "x.csv", "CREATE TABLE t (a INT)"], 1, "no result to write"),
        (&["SELECT 1; SELEC 2"], 1, "SELEC"),
        (&["--memory-limit", "100K", &training_query], 1, "error: graph_cluster: training needs an estimated"),
    ] {
        let CommandOutput { status, stdout, stderr } = run_command(directory.path(), &[&["sql"], arguments].concat());
        assert_eq!((status, stdout.as_str()), (expected_status, ""), "{arguments:?}: {stderr}");
        assert_contains(&stderr, expected_error);
    }
}

#[test]
fn keeps_previous_output_on_failure_or_sigint() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("out.csv");
    fs::write(&path, "old").unwrap();
    let assert_output_unchanged = || {
        assert_eq!(fs::read_to_string(&path).unwrap(), "old");
        assert_eq!(directory.path().read_dir().unwrap().count(), 1);
    };
    let failing_query = "SELECT 1 / (90000 - value) FROM range(99999)";
    assert_eq!(run_command(directory.path(), &["sql", "--output", "out.csv", failing_query]).status, 1);
    assert_output_unchanged();

    let endless_query = format!("{GRAPH_SQL} SELECT * FROM {}", build_endless_call());
    let mut child = build_command(directory.path(), &["sql", "--output", "out.csv", &endless_query])
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut notices = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(notices.any(|line| line.contains("distinct edges")));
    // SAFETY: this signals only the child, which has not been waited for.
    unsafe { libc::kill(child.id() as i32, libc::SIGINT) };
    assert_eq!(notices.last().unwrap(), "interrupted");
    assert_eq!(child.wait().unwrap().code(), Some(130));
    assert_output_unchanged();
}

#[test]
fn doctor_prints_environment() {
    let stdout = run_successfully(Path::new("."), &["doctor"]);
    for expected in ["libtorch      2.11", "CUDA", "threads", "iB\n"] {
        assert_contains(&stdout, expected);
    }
}

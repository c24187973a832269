//! Files and directories as tables.

use std::fs;

use futures::{StreamExt, TryStreamExt, stream};
use graphcluster::datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use graphcluster::{FileFormat, Settings};
use tempfile::TempDir;

use crate::fixture::{Fixture, GRAPH_SQL, assert_contains};

/// A session and a temporary directory. In a query, `@` is replaced by the path of the directory.
pub struct FileFixture {
    fixture: Fixture,
    directory: TempDir,
}

impl FileFixture {
    pub async fn new() -> Self {
        Self::with_settings(Settings::default()).await
    }

    async fn with_settings(settings: Settings) -> Self {
        Self { fixture: Fixture::with_settings(settings, GRAPH_SQL).await, directory: tempfile::tempdir().unwrap() }
    }

    pub fn write_file(&self, relative_path: &str, contents: impl AsRef<[u8]>) {
        let path = self.directory.path().join(relative_path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    pub async fn query_rows(&self, query: &str) -> Vec<String> {
        self.fixture.query_rows(&self.expand_paths(query)).await
    }

    pub async fn collect_notices(&self, query: &str) -> String {
        self.fixture.collect_notices(&self.expand_paths(query)).await
    }

    pub async fn assert_error_contains(&self, query: &str, expected: &str) {
        self.fixture.assert_error_contains(&self.expand_paths(query), expected).await;
    }

    fn expand_paths(&self, query: &str) -> String {
        query.replace('@', self.directory.path().to_str().unwrap())
    }

    async fn save_query(&self, query: &str, relative_path: &str) {
        let path = self.directory.path().join(relative_path);
        let frame = self.fixture.session.sql(query).await.unwrap();
        graphcluster::save(frame, FileFormat::from_path(&path).unwrap(), &path).await.unwrap();
    }

    /// Writes a compressed copy of the file, named `{relative_path}.{suffix}`.
    async fn compress_file(&self, relative_path: &str, suffix: &str, compression: FileCompressionType) {
        let contents = fs::read(self.directory.path().join(relative_path)).unwrap();
        let chunks = compression.convert_to_compress_stream(stream::iter([Ok(contents.into())]).boxed()).unwrap();
        self.write_file(&format!("{relative_path}.{suffix}"), chunks.try_collect::<Vec<_>>().await.unwrap().concat());
    }
}

#[tokio::test]
async fn reads_all_formats_and_codecs_identically() {
    let files = FileFixture::new().await;
    let setup_sql = "CREATE TABLE e AS SELECT 'n' || src AS src, 'n' || dst AS dst, 1 + src % 2 AS weight FROM edges;
        CREATE TABLE f AS SELECT 'n' || id AS id, nullif(round(x, 3), 0) AS x, y > 4 AS high, 'k' || (id % 2) AS kind,
        (20000 + 100 * y)::INT::DATE AS day FROM nodes;";
    let expected = files.query_rows(&format!("{setup_sql} SELECT * FROM graph_cluster('e', 'f', 3)")).await;
    for extension in ["parquet", "csv", "tsv", "jsonl", "arrow", "arrows"] {
        for table in ["e", "f"] {
            files.save_query(&format!("SELECT * FROM {table}"), &format!("{table}.{extension}")).await;
        }
        for (suffix, compression) in [
            ("gz", FileCompressionType::GZIP),
            ("zst", FileCompressionType::ZSTD),
            ("bz2", FileCompressionType::BZIP2),
            ("xz", FileCompressionType::XZ),
        ] {
            files.compress_file(&format!("f.{extension}"), suffix, compression).await;
        }
        for suffix in ["", ".gz", ".zst", ".bz2", ".xz"] {
            let query = format!("SELECT * FROM graph_cluster('@/e.{extension}', '@/f.{extension}{suffix}', 3)");
            assert_eq!(files.query_rows(&query).await, expected, "{extension}{suffix}");
        }
    }
}

#[tokio::test]
async fn infers_hive_partition_columns() {
    let files = FileFixture::new().await;
    for extension in ["parquet", "csv", "jsonl"] {
        for (day, shop, n) in
            [("2024-01-31", "007", 1), ("2024-02-01", "a%20b", 2), ("__HIVE_DEFAULT_PARTITION__", "7", 3)]
        {
            let name = format!("{extension}/day={day}/shop={shop}/part.{extension}");
            files.save_query(&format!("SELECT 'repeated' AS shop, {n} AS n"), &name).await;
        }
        let rows = files.query_rows(&format!("SELECT *, arrow_typeof(day) FROM '@/{extension}' ORDER BY n")).await;
        assert_eq!(rows, ["1 2024-01-31 007 Date32", "2 2024-02-01 a b Date32", "3 NULL 7 Date32"], "{extension}");
        assert_eq!(files.query_rows(&format!("SELECT n FROM '@/{extension}' WHERE day = '2024-02-01'")).await, ["2"]);
    }
}

#[tokio::test]
async fn reads_only_data_files_of_directory() {
    let files = FileFixture::new().await;
    let extra_files =
        [("._a.csv", "n\n90\n"), ("_old/c.csv", "n\n90\n"), ("run=2.csv", "n\n4\n"), ("_SUCCESS", "done")];
    // Every subset of `extra_files`, as a bit mask.
    for mask in 0..1 << extra_files.len() {
        let subset =
            extra_files.into_iter().enumerate().filter(|(index, _)| mask >> index & 1 == 1).map(|(_, file)| file);
        for (name, text) in subset.chain([
            ("a.csv", "n\n1\n"),
            ("b.csv", "n\n2\n"),
            ("empty.csv", ""),
            ("schema.json", "{}"),
            ("notes/a.txt", "text"),
        ]) {
            files.write_file(&format!("{mask}/{name}"), text);
        }
        let expected = if mask & 4 == 0 { "3" } else { "7" };
        assert_eq!(files.query_rows(&format!("SELECT sum(n) FROM '@/{mask}'")).await, [expected], "{mask:04b}");
    }
    let notices = files.collect_notices("SELECT * FROM '@/2'").await;
    assert_contains(&notices, "Ignored notes and 1 more. Only .csv files and key=value subdirectories are read.");
}

#[tokio::test]
async fn merges_files_with_different_dialects_and_codecs() {
    let files = FileFixture::new().await;
    files.write_file("t/a.csv", "id,x\n1,1\n");
    files.write_file("t/b.csv", "X;Id\r\n2.5;02\r\n");
    files.compress_file("t/a.csv", "gz", FileCompressionType::GZIP).await;
    assert_eq!(files.query_rows("SELECT * FROM '@/t' ORDER BY x").await, ["1 1.0", "1 1.0", "02 2.5"]);
}

#[tokio::test]
async fn follows_symlink_to_file_without_extension() {
    let files = FileFixture::new().await;
    files.write_file("3fa9c1", "n\n1\n");
    std::os::unix::fs::symlink("3fa9c1", files.directory.path().join("link.csv")).unwrap();
    assert_eq!(files.query_rows("SELECT * FROM '@/link.csv'").await, ["1"]);
}

#[tokio::test]
async fn infers_json_schema_from_all_rows_and_arrays() {
    let files = FileFixture::new().await;
    files.write_file("late.jsonl", "{\"a\": 1}\n".repeat(2000) + "{\"a\": 0.5, \"b\": \"007\"}\n");
    assert_eq!(files.query_rows("SELECT sum(a), max(b) FROM '@/late.jsonl'").await, ["2000.5 007"]);
    files.write_file("array.json", "\u{feff}[\n  {\"a\": 1},\n  {\r\n    \"a\": 2\r\n  }\n]\n");
    assert_eq!(files.query_rows("SELECT sum(a) FROM '@/array.json'").await, ["3"]);
}

#[tokio::test]
async fn merges_mixed_json_types() {
    let files = FileFixture::new().await;
    files.write_file("mixed.jsonl", "{\"a\": 1.50, \"b\": 1}\n\n{\"a\": \"N/A\", \"b\": 2}\n{\"b\": 3}\n");
    assert_eq!(files.query_rows("SELECT * FROM '@/mixed.jsonl' ORDER BY b").await, ["1.50 1", "N/A 2", "NULL 3"]);
    files.write_file("deep.jsonl", "{\"a\": {\"b\": [1, \"N/A\"]}}");
    assert_eq!(files.query_rows("SELECT a['b'] FROM '@/deep.jsonl'").await, ["[1, N/A]"]);
    files.write_file("days/1.json", "{\"a\": 1}\n");
    files.write_file("days/2.json", "{\"a\": 0.5}\n");
    assert_eq!(files.query_rows("SELECT sum(a) FROM '@/days'").await, ["1.5"]);
    files.write_file("days/3.json", "[{\"a\": 2}]");
    assert_eq!(files.query_rows("SELECT sum(a) FROM '@/days'").await, ["3.5"]);
}

#[tokio::test]
async fn rejects_unreadable_files_with_path_and_cause() {
    let files = FileFixture::new().await;
    for (contents_by_path, table, expected) in [
        (&[("empty.csv", "")][..], "empty.csv", "empty.csv: the file is empty"),
        (&[("book.xlsx", "PK")], "book.xlsx", "expected a .parquet, .csv"),
        (&[("fake.csv.gz", "a,b\n1,2\n3,4\n")], "fake.csv.gz", "fake.csv.gz: "),
        (&[("truncated.arrow", "ARROW1")], "truncated.arrow", "truncated.arrow: "),
        (&[("truncated.jsonl", "{\"a\": 1}\n{\"a\": ")], "truncated.jsonl", "truncated.jsonl: "),
        (&[("truncated.json", "[{\"a\": 1}, {\"a\": 2}")], "truncated.json", "truncated.json: "),
        (
            &[("days/a.jsonl", "{\"a\": 1}"), ("days/b.jsonl", "{}\n{")],
            "days",
            "b.jsonl: line 2 is not a complete JSON object",
        ),
        (&[("wild/a.csv", "n\n1\n")], "wild/*.csv", "cannot have wildcards. Specify the directory"),
        (
            &[("two/a.csv", "a,b\n1,2\n"), ("two/b.csv", "a,c\n1,2\n")],
            "two",
            "b.csv: the columns are a, c, but those of a.csv are a, b",
        ),
        (&[("keys/a=1/x.csv", "n\n1\n"), ("keys/y.csv", "n\n1\n")], "keys", "have different partition keys"),
    ] {
        contents_by_path.iter().for_each(|(path, contents)| files.write_file(path, contents));
        files.assert_error_contains(&format!("SELECT * FROM '@/{table}'"), expected).await;
    }
}

#[tokio::test]
async fn reserves_memory_only_for_normalized_copies() {
    let files = FileFixture::with_settings(Settings { memory_limit: 100_000, ..Settings::default() }).await;
    let clean = "a;b\r\n".to_owned() + &"1;2\r\n".repeat(50_000);
    files.write_file("clean.csv", &clean);
    files.write_file("titled.csv", "Export\r\n".to_owned() + &clean);
    assert_eq!(files.query_rows("SELECT sum(b) FROM '@/clean.csv'").await, ["100000"]);
    files.assert_error_contains("SELECT sum(b) FROM '@/titled.csv'", "which exceeds the memory limit").await;
}

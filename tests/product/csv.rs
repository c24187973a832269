//! CSV dialect detection, header validation and type inference.

use crate::files::FileFixture;
use crate::fixture::assert_contains;

fn build_edges_csv() -> String {
    (0..60).fold("src,dst,weight\n".to_owned(), |text, n| {
        text + &format!("{:03},{:03},{}.5\n", n % 30, (n + 3 + n / 30 * 3) % 30, n % 2)
    })
}

fn build_features_csv() -> String {
    let format_row = |n: usize| {
        format!("{n:03},{}.{}5,{},2024-0{}-1{}\n", 4 * (n % 3), n % 7, ["red", "blue"][n % 2], 1 + n % 3, n % 9)
    };
    (0..30).fold("id,x,colour,day\n".to_owned(), |text, n| text + &format_row(n))
}

fn map_lines(text: &str, transform_line: impl Fn(usize, &str) -> String) -> String {
    text.lines().enumerate().map(|(index, line)| transform_line(index, line) + "\n").collect()
}

/// Named variants of `clean` that must all be read as the same table.
fn build_variants(clean: &str) -> Vec<(&'static str, Vec<u8>)> {
    let (header, rows) = clean.split_once('\n').unwrap();
    let empty_fields = ",".repeat(header.matches(',').count());
    let add_index_column = |name: &str| {
        map_lines(
            clean,
            |index, line| if index == 0 { format!("{name},{line}") } else { format!("{},{line}", index - 1) },
        )
    };
    let texts = [
        ("semicolons", clean.replace(',', ";")),
        ("tabs", clean.replace(',', "\t")),
        ("pipes", clean.replace(',', "|")),
        ("a byte-order mark", format!("\u{feff}{clean}")),
        ("CRLF line endings", clean.replace('\n', "\r\n")),
        ("no trailing newline", clean.trim_end().to_owned()),
        ("empty lines", format!("\n{}", clean.replace('\n', "\n\n"))),
        ("rows of empty fields", format!("{header}\n{empty_fields}\n{rows}{empty_fields}\n")),
        ("a title", format!("Export of 31 January, 2024\n\n{clean}")),
        ("a title in a spreadsheet", format!("Export{empty_fields}\n{empty_fields}\n{clean}")),
        ("upper case", format!("{}\n{rows}", header.to_uppercase())),
        ("an unnamed index", add_index_column("")),
        ("an index that was read and saved again", add_index_column("Unnamed: 0")),
        ("quotes", map_lines(clean, |_, line| format!("\"{}\"", line.replace(',', "\",\"")))),
        ("spaces", clean.replace(',', ", ")),
        ("spaces below the header", format!("{header}\n{}", rows.replace(',', " , "))),
        ("trailing delimiters", clean.replace('\n', ",\n")),
        (
            "a repeated header",
            map_lines(clean, |index, line| if index == 9 { format!("{header}\n{line}") } else { line.into() }),
        ),
        (
            "two files with byte-order marks, concatenated",
            map_lines(clean, |index, line| if index == 9 { format!("\u{feff}{header}\n{line}") } else { line.into() }),
        ),
        (
            "several variations combined",
            format!("\u{feff}Export{empty_fields}\n{clean}{empty_fields}\n").replace(',', ";").replace('\n', "\r\n"),
        ),
    ];
    let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    texts.into_iter().map(|(name, text)| (name, text.into_bytes())).chain([("UTF-16", utf16)]).collect()
}

const CLUSTER_SQL: &str = "SELECT * FROM graph_cluster('@/e.csv', '@/f.csv', 3)";

/// Writes the clean files, and returns the fixture and their clustering.
async fn cluster_clean_files() -> (FileFixture, Vec<String>) {
    let files = FileFixture::new().await;
    files.write_file("e.csv", build_edges_csv());
    files.write_file("f.csv", build_features_csv());
    let rows = files.query_rows(CLUSTER_SQL).await;
    assert!(rows.len() == 30 && rows[7].starts_with("007 "), "{rows:?}");
    (files, rows)
}

#[tokio::test]
async fn reads_dialect_variants_identically() {
    let (files, expected) = cluster_clean_files().await;
    for ((name, edges), (_, features)) in
        build_variants(&build_edges_csv()).into_iter().zip(build_variants(&build_features_csv()))
    {
        files.write_file("e.csv", edges);
        files.write_file("f.csv", features);
        assert_eq!(files.query_rows(CLUSTER_SQL).await, expected, "{name}");
    }
}

#[tokio::test]
async fn reports_ignored_title_and_index() {
    let (files, _) = cluster_clean_files().await;
    files.write_file(
        "f.csv",
        "Export\n".to_owned()
            + &map_lines(&build_features_csv(), |index, line| format!("{},{line}", "1".repeat(index.min(1)))),
    );
    let notices = files.collect_notices(CLUSTER_SQL).await;
    assert_contains(&notices, "Ignored 1 row above the header.");
    assert_contains(&notices, "Skipped feature columns: Unnamed: 0 (unnamed column).");
}

#[tokio::test]
async fn warns_about_total_row() {
    let (files, _) = cluster_clean_files().await;
    files.write_file("f.csv", build_features_csv() + "Total,130.5,,\n");
    assert_contains(&files.collect_notices(CLUSTER_SQL).await, "Warning: the last row looks like a total");
}

#[tokio::test]
async fn parses_decimal_commas_and_null_placeholders() {
    let (files, expected) = cluster_clean_files().await;
    files.write_file("f.csv", build_features_csv().replace(',', ";").replace('.', ","));
    assert_eq!(files.query_rows(CLUSTER_SQL).await, expected);

    let insert_missing_values = |placeholder: &str| {
        build_features_csv().replace("001,4.15,blue,2024-02-11", &format!("001,{placeholder},blue,{placeholder}"))
    };
    files.write_file("f.csv", insert_missing_values(""));
    let expected = files.query_rows(CLUSTER_SQL).await;
    files.write_file("f.csv", insert_missing_values("N/A"));
    assert_eq!(files.query_rows(CLUSTER_SQL).await, expected);
    assert_contains(&files.collect_notices(CLUSTER_SQL).await, "1 value of x, 1 value of day.");
}

#[tokio::test]
async fn rejects_weights_with_decimal_comma() {
    let (files, _) = cluster_clean_files().await;
    files.write_file("e.csv", build_edges_csv().replace(',', ";").replace('.', ","));
    files.assert_error_contains(CLUSTER_SQL, "One decimal comma or one value").await;
}

#[tokio::test]
async fn preserves_leading_zeros_in_ids() {
    let files = FileFixture::new().await;
    // All values of `src` are integers, as are those of `dst` except in the last row.
    files.write_file("e.csv", "src,dst\n".to_owned() + &"7,8\n".repeat(5000) + "7,007\n");
    let query = "SELECT DISTINCT src FROM normalized_adjacency('@/e.csv') ORDER BY 1";
    assert_eq!(files.query_rows(query).await, ["007", "7", "8"]);
    files.write_file("f.csv", "id,x\n7,1\n8,2\n");
    files.assert_error_contains("SELECT * FROM graph_cluster('@/e.csv', '@/f.csv', 2)", "such as '007'").await;
}

#[tokio::test]
async fn infers_narrowest_lossless_type() {
    let files = FileFixture::new().await;
    files.write_file(
        "t.csv",
        "n,x,long,yes,day,at,note\n\
         -1,1,12345678901234567890,TRUE,9999-12-31,2024-01-31,\" a, \"\"b\"\"\"\n\
         ,2e3,1,false,2024-01-31,2024-01-31T12:00:00+02:00,\"two\nlines\n\"\n",
    );
    let expected = [
        "-1 1.0 12345678901234567890 true 9999-12-31 2024-01-31T00:00:00  a, \"b\"",
        "NULL 2000.0 1 false 2024-01-31 2024-01-31T10:00:00 two\nlines\n",
    ];
    assert_eq!(files.query_rows("SELECT * FROM '@/t.csv'").await, expected);
    assert_eq!(files.query_rows("SELECT arrow_typeof(day) FROM '@/t.csv' LIMIT 1").await, ["Date32"]);
}

#[tokio::test]
async fn rejects_malformed_file_with_line_number() {
    let files = FileFixture::new().await;
    for (contents, expected) in [
        (&b"a,b\n1,2\n3,4\n5,6,7\n8,9\n"[..], "line 4 has 3 fields, but the header on line 1 has 2"),
        (b"a,b\n1,2\n3,4\n5\n8,9\n", "line 4 has 1 field, but"),
        (b"a,b\n1,x\n2,\"y\n3,z", "line 3 has an unterminated quote"),
        (b"a,b\n1,x\n2,caf\xe9\n", "line 3 is not valid UTF-8"),
        (b"a,b,a\n1,2,3\n", "the header on line 1 has the duplicate column name 'a'"),
        (b"1,2\n3,4\n", "expected a header on line 1, but it contains numbers"),
        (b"ann,bob,3\nbob,cy,1\ncy,ann,2\n", "expected a header on line 1, but it resembles the data rows"),
        (b"C001,Ann,34,north\nC002,Bob,51,north\n", "resembles the data rows"),
        (b"7,2024-01-31\n8,2024-02-01\n", "resembles the data rows"),
        (
            format!("a,b\nid,id\n{}", "1,2\n".repeat(20)).as_bytes(),
            "If it is a row of units or a second header, remove it",
        ),
        (b"\n\n", "the file has no header"),
    ] {
        files.write_file("t.csv", contents);
        files.assert_error_contains("SELECT * FROM '@/t.csv'", expected).await;
    }
}

#[tokio::test]
async fn accepts_headers_that_resemble_values() {
    let files = FileFixture::new().await;
    for contents in [
        "source,target\ntarget,source\nriver,source\n",
        "user,item\nann,user\nbob,pen\n",
        "user1,user2\nU0001,U0002\nU0002,U0003\n",
        "name,Q10,Q11\nann,yes,low\nbob,yes,top\n",
        "name,2023,2024\nann,1,2\nbob,3,4\n",
        "name,2024-01-01,2024-02-01\nann,1,2\nbob,3,4\n",
    ] {
        files.write_file("t.csv", contents);
        assert_eq!(files.query_rows("SELECT count(*) FROM '@/t.csv'").await, ["2"], "{contents}");
    }
}

#[tokio::test]
async fn reads_ambiguous_thousands_separator_as_text() {
    let files = FileFixture::new().await;
    files.write_file("t.csv", "id;spend;fixed;free\n1;950;1.250;1.250\n2;1.250;2.000;2\n3;;3.125;0.5\n");
    let types_query = "SELECT DISTINCT arrow_typeof(spend), arrow_typeof(fixed), arrow_typeof(free) FROM '@/t.csv'";
    assert_eq!(files.query_rows(types_query).await, ["Utf8 Float64 Float64"]);
    let query = "SELECT * FROM knn_graph('@/t.csv', 1)";
    files.assert_error_contains(query, "the point in '1.250' may be a decimal or a thousands separator").await;
}

#[tokio::test]
async fn deduplicates_notices_across_files() {
    let files = FileFixture::new().await;
    (1..=3).for_each(|day| files.write_file(&format!("t/{day}.csv"), format!("Day {day}\n{}", build_edges_csv())));
    let notices = files.collect_notices("SELECT * FROM '@/t'").await;
    assert_eq!(notices, "1.csv and 2 more: Ignored 1 row above the header.");
}

//! String feature columns that contain numbers, dates or codes.

use crate::features::build_feature_query;
use crate::fixture::{Fixture, assert_contains};

/// An amount in cents, from about 1,000.00 up, and its digit groups. `#` stands for `CENTS`.
const CENTS: &str = "(200000 + 99999 * x)::INT";
const THOUSANDS: &str = "(# / 100000)";
const UNITS: &str = "lpad((# / 100 % 1000)::VARCHAR, 3, '0')";
const HUNDREDTHS: &str = "lpad((# % 100)::VARCHAR, 2, '0')";
const DAY: &str = "(20000 + 100 * x)::INT::DATE";

/// Builds a clustering query whose column `a` is `override_value` for node 5 and `value` for all other nodes.
fn build_column_query(value: &str, override_value: &str, options: &str) -> String {
    let value = value.replace('#', CENTS);
    build_feature_query(&format!("id, CASE id WHEN 5 THEN {override_value} ELSE {value} END AS a, y"), options, "*")
}

#[tokio::test]
async fn parses_separators_and_null_markers() {
    let fixture = Fixture::new().await;
    let expected = fixture.query_rows(&build_column_query("# / 100.0", "NULL", "")).await;
    for (group, decimal, override_value) in
        [("", ".", "'N/A'"), ("", ",", "NULL"), (".", ",", "'-'"), (",", ".", "''"), (" ", ",", "'null'")]
    {
        let query = build_column_query(
            &format!("{THOUSANDS} || '{group}' || {UNITS} || '{decimal}' || {HUNDREDTHS}"),
            override_value,
            "",
        );
        assert_eq!(fixture.query_rows(&query).await, expected, "{group:?} and {decimal:?}");
        let notices = fixture.collect_notices(&query).await;
        assert_contains(&notices, "Column 'a' is text, read as numbers.");
        assert_contains(&notices, "Imputed for NULL or NaN: 1 value of a.");
    }
}

#[tokio::test]
async fn parses_iso_dates() {
    let fixture = Fixture::new().await;
    let expected = fixture.query_rows(&build_column_query(DAY, "NULL", "")).await;
    for time in ["", " 00:00:00", "T02:00:00+02:00"] {
        assert_eq!(
            fixture.query_rows(&build_column_query(&format!("{DAY}::VARCHAR || '{time}'"), "'N/A'", "")).await,
            expected,
            "{time}"
        );
    }
}

/// Builds a query that shows how each of `values` is parsed, as the mean of a singleton cluster. `column` is a SQL
/// expression over the string column `a`.
fn build_means_query(values: &[&str], column: &str) -> String {
    let rows: Vec<_> = values.iter().enumerate().map(|(id, text)| format!("({id}, '{text}')")).collect();
    format!(
        "WITH t(id, a) AS (VALUES {})
         SELECT coalesce(value, round(mean, 4)::VARCHAR)
         FROM cluster_profile((SELECT id, {column} AS a FROM t), (SELECT id, id AS cluster_id FROM t)) ORDER BY cluster_id",
        rows.join(", ")
    )
}

#[tokio::test]
async fn parses_currencies_percentages_and_parentheses() {
    let fixture = Fixture::new().await;
    for (values, expected) in [
        (&["$1,234.50", "-$5", "$-6", "($7.25)", "$ (8)", "9"][..], "1234.5 -5.0 -6.0 -7.25 -8.0 9.0"),
        (&["1.187,40\u{a0}€", "-3 €", "n/a"], "1187.4 -3.0 NULL"),
        (&["CHF 1’200.50", "CHF 3"], "1200.5 3.0"),
        (&["12,5 %", "100%", "0"], "0.125 1.0 0.0"),
    ] {
        assert_eq!(fixture.query_rows(&build_means_query(values, "a")).await.join(" "), expected);
    }
}

#[tokio::test]
async fn parses_unambiguous_date_formats() {
    let fixture = Fixture::new().await;
    for values in [
        ["31.01.2024", "02.03.2024 15:04"],
        ["1/31/2024", "3/2/2024 3:04:00 PM"],
        ["2024/01/31", "2024-03-02 15:04"],
        ["31 Jan 2024", "March 2, 2024, 3:04 pm"],
        ["31-JAN-2024", "2024-03-02T16:04:00+01:00"],
    ] {
        assert_eq!(
            fixture.query_rows(&build_means_query(&values, "a")).await,
            ["2024-01-31 00:00:00", "2024-03-02 15:04:00"],
            "{values:?}"
        );
    }
}

#[tokio::test]
async fn suggested_conversions_are_correct() {
    let fixture = Fixture::new().await;
    for (values, before, after, expected) in [
        (&["$1,250", "$950"][..], "subquery: ", " for decimals", "1.25 950.0"),
        (&["$1,250", "$950"], "decimals, or ", " for thousands", "1250.0 950.0"),
        (&["1.250 €", "950 €"], "decimals, or ", " for thousands", "1250.0 950.0"),
        (&["1,250.5", "2", "won''t say"], "as in ", ", or list", "1250.5 2.0 NULL"),
        (&["01.02.2024", "01.03.2024"], "as in ", ", or list", "2024-02-01 00:00:00 2024-03-01 00:00:00"),
    ] {
        let error = fixture.query_batches(&build_means_query(values, "a")).await.unwrap_err().to_string();
        let conversion = error.split_once(before).and_then(|(_, suffix)| suffix.split_once(after)).expect(&error).0;
        assert_eq!(fixture.query_rows(&build_means_query(values, conversion)).await.join(" "), expected, "{error}");
    }
}

#[tokio::test]
async fn reports_case_variant_categories() {
    let notices =
        Fixture::new().await.collect_notices(&build_column_query("['Red', 'blue'][id % 2 + 1]", "'red'", "")).await;
    assert_contains(&notices, "Column 'a' has both 'Red' and 'red'.");
}

#[tokio::test]
async fn rejects_ambiguous_values_unless_categorical() {
    let fixture = Fixture::new().await;
    for (value, override_value, expected) in [
        ("(id % 3)::VARCHAR", "'unknown'", "should hold numbers, but 'unknown' cannot be parsed. Convert it"),
        ("(1 + id % 3) || ',250'", "NULL", "the comma in '1,250' may be a decimal or a thousands separator"),
        ("(id % 3) || ',5'", "'1.5'", "have different decimal separators"),
        ("(1 + id % 3) || '.250 €'", "NULL", "the point in '1.250 €' may be a decimal or a thousands separator"),
        ("'$' || (id % 3)", "'3 €'", "it mixes $ and €"),
        ("(id % 3) || '%'", "'0.5'", "it mixes plain numbers and %"),
        ("'0' || (1 + id % 3) || '/02/2024'", "NULL", "'01/02/2024' may start with the day or the month"),
        ("'2' || (id % 3) || '/02/2024'", "'02/20/2024'", "'02/20/2024' starts with the month and '20/02/2024' with"),
        ("(1 + id % 3) || '-Jan-65'", "NULL", "as in to_date(a, '%d-%B-%y')"),
        ("'2024-02-0' || (1 + id % 3)", "'soon'", "should hold dates, but 'soon' cannot be parsed"),
    ] {
        fixture.assert_error_contains(&build_column_query(value, override_value, ""), expected).await;
        assert_contains(
            &fixture.collect_notices(&build_column_query(value, override_value, ", categorical => ['a']")).await,
            " categories), y.",
        );
    }
}

#[tokio::test]
async fn reads_postcodes_and_versions_as_categories() {
    let fixture = Fixture::new().await;
    for value in ["'0123' || (id % 3)", "'1.2.1' || (id % 3)"] {
        assert_contains(
            &fixture.collect_notices(&build_column_query(value, "'N/A'", "")).await,
            "features: a (4 categories), y.",
        );
    }
}

#[tokio::test]
async fn trims_category_whitespace() {
    let query = build_column_query("['red', 'red ', ' blue'][id % 3 + 1]", "' '", "");
    let notices = Fixture::new().await.collect_notices(&query).await;
    assert_contains(&notices, "features: a (2 categories), y.");
    assert_contains(&notices, "Imputed for NULL or NaN: 1 value of a.");
}

//! Error classification, on which retries and exit statuses depend.

use std::io;

use graphcluster::datafusion::arrow::error::ArrowError;
use graphcluster::datafusion::common::DataFusionError;
use graphcluster::datafusion::parquet::errors::ParquetError;
use graphcluster::{ErrorKind, classify_error};
use object_store::client::{HttpError, HttpErrorKind};

use crate::fixture::Fixture;

fn create_store_error(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> object_store::Error {
    object_store::Error::Generic { store: "S3", source: cause.into() }
}

fn create_status_error(response: &str) -> object_store::Error {
    create_store_error(format!("Server returned non-2xx status code: {response}"))
}

#[test]
fn classifies_library_errors_by_cause() {
    let disk_full = || io::Error::from_raw_os_error(libc::ENOSPC);
    let unavailable = || create_status_error("503 Service Unavailable: ");
    let connect_error = HttpError::new(HttpErrorKind::Connect, io::Error::other("no route"));
    let cases: [(DataFusionError, ErrorKind); _] = [
        (unavailable().into(), ErrorKind::Unavailable),
        (DataFusionError::from(unavailable()).context("planning"), ErrorKind::Unavailable),
        (io::Error::other(unavailable()).into(), ErrorKind::Unavailable),
        (ParquetError::General(format!("Failed to fetch metadata: {}", unavailable())).into(), ErrorKind::Unavailable),
        (create_status_error("429 Too Many Requests: ").into(), ErrorKind::Unavailable),
        (create_status_error("409 Conflict: ").into(), ErrorKind::Conflict),
        (create_status_error("403 Forbidden: <Key>connection refused</Key>").into(), ErrorKind::Io),
        (create_store_error(connect_error).into(), ErrorKind::Unavailable),
        (disk_full().into(), ErrorKind::Unavailable),
        (ArrowError::CsvError(disk_full().to_string()).into(), ErrorKind::Unavailable),
        (io::Error::from(io::ErrorKind::PermissionDenied).into(), ErrorKind::Io),
    ];
    for (error, expected) in cases {
        assert_eq!(classify_error(&error), expected, "{error}");
    }
}

#[tokio::test]
async fn ignores_user_text_when_classifying() {
    let fixture = Fixture::new().await;
    for (query, expected) in [
        ("SELECT * FROM \"connection refused\"", ErrorKind::TableNotFound),
        ("SELECT * FROM graph_cluster('connection refused', 'nodes', 2)", ErrorKind::TableNotFound),
        ("SELECT * FROM 'missing/connection refused.csv'", ErrorKind::Io),
        ("SELECT \"connection refused\" FROM nodes", ErrorKind::InvalidInput),
        ("SELECT CAST('connection refused' AS INT)", ErrorKind::Other),
    ] {
        let error = async { fixture.session.sql(query).await?.collect().await }.await.unwrap_err();
        assert_eq!(classify_error(&error), expected, "{query}");
    }
}

//! The specialised Parquet list reader returns the same rows as DataFusion's reader.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use graphcluster::datafusion::arrow::array::{ArrayRef, Int64Array, ListArray, RecordBatch};
use graphcluster::datafusion::arrow::compute::cast;
use graphcluster::datafusion::arrow::datatypes::{DataType, Float32Type};
use graphcluster::datafusion::parquet::arrow::ArrowWriter;
use graphcluster::datafusion::parquet::basic::Encoding;
use graphcluster::datafusion::parquet::file::properties::{WriterProperties, WriterVersion};
use graphcluster::datafusion::physical_plan::{ExecutionPlan, collect};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::fixture::{Fixture, format_rows};

type List = Option<Vec<Option<f32>>>;

fn write_parquet(path: &Path, lists: &[List], data_type: &DataType, properties: WriterProperties) {
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(0..lists.len() as i64));
    let lists = ListArray::from_iter_primitive::<Float32Type, _, _>(lists.iter().cloned());
    let columns = [("list", cast(&lists, data_type).unwrap()), ("id", cast(&ids, &DataType::Utf8).unwrap())];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let mut writer = ArrowWriter::try_new(File::create(path).unwrap(), batch.schema(), Some(properties)).unwrap();
    writer.write(&batch).unwrap();
    writer.close().unwrap();
}

/// Returns the physical plan of the `features` input of a clustering function.
async fn plan_feature_scan(fixture: &Fixture, features: &str) -> Arc<dyn ExecutionPlan> {
    let query = format!("SELECT * FROM graph_cluster((SELECT '' AS src, '' AS dst), {features}, 2)");
    let mut plan = fixture.session.sql(&query).await.unwrap().create_physical_plan().await.unwrap();
    while !graphcluster_udfs::internal::is_table_function(&*plan) {
        plan = Arc::clone(plan.children()[0]);
    }
    Arc::clone(plan.children()[1])
}

/// Returns the sorted rows of a file from the specialised reader and from DataFusion's.
async fn read_with_both_readers(path: &Path) -> [Vec<String>; 2] {
    let fixture = Fixture::new().await;
    fixture.query_rows("SET datafusion.execution.batch_size = 13").await;
    let table = format!("'{}'", path.display());
    let scan = plan_feature_scan(&fixture, &table).await;
    assert_eq!(scan.name(), "StreamingTableExec");
    let actual = format_rows(&collect(scan, fixture.session.context().task_ctx()).await.unwrap());
    let mut results = [actual, fixture.query_rows(&format!("SELECT id, list FROM {table}")).await];
    results.iter_mut().for_each(|rows| rows.sort());
    results
}

fn generate_writer_properties() -> impl Strategy<Value = WriterProperties> {
    let version = prop::sample::select(vec![WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0]);
    let encoding =
        prop::sample::select(vec![Encoding::PLAIN, Encoding::PLAIN, Encoding::PLAIN, Encoding::BYTE_STREAM_SPLIT]);
    (version, encoding, prop::bool::weighted(0.8), 8..4000usize, 1..60usize, 10..150usize).prop_map(
        |(version, encoding, dictionary, dictionary_bytes, page_rows, group_rows)| {
            WriterProperties::builder()
                .set_writer_version(version)
                .set_column_encoding(vec!["list".into(), "list".into(), "item".into()].into(), encoding)
                .set_dictionary_enabled(dictionary)
                .set_dictionary_page_size_limit(dictionary_bytes)
                .set_write_batch_size(16)
                .set_data_page_row_count_limit(page_rows)
                .set_max_row_group_row_count(Some(group_rows))
                .build()
        },
    )
}

/// Generates lists of one length and varying density. One list may be NULL, contain a NULL, or be too short.
fn generate_list_columns() -> impl Strategy<Value = (Vec<List>, DataType)> {
    (prop::sample::select(vec![1, 2, 9, 70]), prop::sample::select(vec![0.001, 0.05, 0.999]), 0..3, 0..8).prop_flat_map(
        |(length, density, list_kind, irregularity)| {
            let value = prop::option::weighted(density, -9.0..9.0f32).prop_map(|value| Some(value.unwrap_or(0.0)));
            let lists = prop::collection::vec(prop::collection::vec(value, length).prop_map(Some), 1..120);
            (lists, any::<prop::sample::Index>()).prop_map(move |(mut lists, index)| {
                match (irregularity, index.get_mut(&mut lists)) {
                    (0, list) => *list = None,
                    (1, Some(list)) => list[0] = None,
                    (2, Some(list)) => list.truncate(length - 1),
                    _ => {}
                }
                let data_type = match list_kind {
                    0 => DataType::new_list(DataType::Float32, true),
                    1 => DataType::new_large_list(DataType::Float32, true),
                    _ => DataType::new_fixed_size_list(DataType::Float32, length as i32, true),
                };
                (lists, data_type)
            })
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Default::default() })]

    #[test]
    fn matches_datafusion_reader_for_any_encoding((lists, data_type) in generate_list_columns(), properties in generate_writer_properties()) {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("100% of the features.parquet");
        write_parquet(&path, &lists, &data_type, properties);
        let [actual, expected] = tokio::runtime::Runtime::new().unwrap().block_on(read_with_both_readers(&path));
        prop_assert_eq!(actual.len(), lists.len());
        prop_assert_eq!(actual, expected);
    }
}

#[tokio::test]
async fn preserves_filters_limits_and_projections() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("features.parquet");
    let lists: Vec<List> = (0..9u8).map(|row| Some(vec![Some(row.into())])).collect();
    write_parquet(&path, &lists, &DataType::new_list(DataType::Float32, true), WriterProperties::default());
    let fixture = Fixture::new().await;
    fixture.session.register_path("t", &path).await.unwrap();
    fixture.query_rows("SET datafusion.execution.parquet.pushdown_filters = true").await;
    for query in [
        "SELECT id, list FROM t WHERE id < '4'",
        "SELECT id, list FROM t LIMIT 2",
        "SELECT id || '!' AS id, list FROM t",
        "SELECT id, list AS renamed FROM t",
    ] {
        let scan = plan_feature_scan(&fixture, &format!("({query})")).await;
        assert_eq!(
            format_rows(&collect(scan, fixture.session.context().task_ctx()).await.unwrap()),
            fixture.query_rows(query).await
        );
    }
}

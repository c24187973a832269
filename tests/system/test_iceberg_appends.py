"""Appends to Iceberg tables, verified against pyiceberg."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from iceberg_tables import (
    commit_delete_files,
    convert_to_tuples,
    create_iceberg_table,
    edit_metadata,
    list_data_paths,
    read_all_rows,
    select_ids,
    write_position_deletes,
)
from jobs import RUN_DATE
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.manifest import ManifestEntryStatus
from sinks import CATALOGS, ICEBERG_TABLE, NEXT_RUN_DATE, open_iceberg_catalog

SCHEMA = pa.schema({"n": pa.int64()})
RETENTION = {"max_snapshot_age_ms": 365 * 86_400_000, "min_snapshots_to_keep": 100}


def append_query(job, query, *arguments, date=RUN_DATE, expected_status=0, catalogs=CATALOGS, **sink_options):
    job.write_pipeline({"t": query}, catalogs=catalogs, sinks=[{"from": "t", **ICEBERG_TABLE, **sink_options}])
    return job.run_pipeline(*arguments, date=date, expected_status=expected_status)


def append_numbers(job, numbers, *arguments, **options):
    return append_query(job, f"SELECT unnest({numbers}) AS n", *arguments, **options)


def read_numbers(table):
    return sorted(table.refresh().scan().to_arrow()["n"].to_pylist())


def remove_properties(table, prefix):
    with table.refresh().transaction() as transaction:
        transaction.remove_properties(*(name for name in table.properties if name.startswith(prefix)))


def expire_snapshots(table):
    ids = [snapshot.snapshot_id for snapshot in table.refresh().snapshots() if snapshot != table.current_snapshot()]
    table.maintenance.expire_snapshots().by_ids(ids).commit()


@pytest.mark.parametrize("catalog_type", ["sql", "rest"])
def test_append_keeps_retention_settings_and_tags(job, request, catalog_type):
    if catalog_type == "sql":
        catalog, catalogs = open_iceberg_catalog(job), CATALOGS
    else:
        s3 = request.getfixturevalue("s3")
        job.env.update(s3.env)
        properties = s3.create_catalog()
        catalog = RestCatalog("lake", **properties, **s3.iceberg_properties)
        catalogs = {"lake": {"type": "rest", "uri": properties["uri"], "properties": {"prefix": properties["prefix"]}}}
    append_numbers(job, [1], catalogs=catalogs)
    table = catalog.load_table("a.t")
    snapshot_id = table.current_snapshot().snapshot_id
    table.manage_snapshots().create_branch(snapshot_id, "main", **RETENTION).create_tag(snapshot_id, "first").commit()
    append_numbers(job, [2], date=NEXT_RUN_DATE, catalogs=catalogs)
    append_numbers(job, [3], date=NEXT_RUN_DATE, catalogs=catalogs)
    assert read_numbers(table) == [1, 3]
    assert {name: getattr(table.refs()["main"], name) for name in RETENTION} == RETENTION
    assert table.refs()["first"].snapshot_id == snapshot_id


def test_rejects_append_that_would_lose_tag_of_format_version_1(job):
    table = create_iceberg_table(job, SCHEMA, properties={"format-version": "1"})
    append_numbers(job, [1])
    table.refresh().manage_snapshots().create_tag(table.current_snapshot().snapshot_id, "first").commit()
    assert "Upgrade the table to format version 2" in job.run_command("validate", job.pipeline_path, expected_status=1)


@pytest.mark.parametrize("format_version", ["1", "2"])
def test_second_append_replaces_rows_in_merged_manifest(job, format_version):
    properties = {"commit.manifest-merge.enabled": "true", "commit.manifest.min-count-to-merge": "2"}
    table = create_iceberg_table(job, SCHEMA, ["n"], properties={**properties, "format-version": format_version})
    append_numbers(job, [1, 2])
    append_numbers(job, [10], date=NEXT_RUN_DATE)
    table.refresh().append(pa.table({"n": [1]}))
    expire_snapshots(table)
    assert len(table.current_snapshot().manifests(table.io)) == 1
    append_numbers(job, [2, 2, 3])
    assert read_numbers(table) == [1, 2, 2, 3, 10]
    summary = table.current_snapshot().summary
    assert (summary.operation.value, summary["deleted-records"], summary["total-records"]) == ("overwrite", "2", "5")
    assert table.inspect.entries()["status"].to_pylist().count(ManifestEntryStatus.DELETED) == 2
    append_numbers(job, [11], date=NEXT_RUN_DATE)
    assert read_numbers(table) == [1, 2, 2, 3, 11]
    assert read_all_rows(job) == [(1,), (2,), (2,), (3,), (11,)]


def test_second_append_replaces_rows_in_format_version_3(job):
    table = create_iceberg_table(job, SCHEMA)
    with edit_metadata(table) as metadata:
        metadata.update({"format-version": 3, "next-row-id": 0})
    append_numbers(job, [1, 2])
    append_numbers(job, [3])
    assert read_numbers(table) == [3] and table.metadata.next_row_id == 3


def test_second_append_replaces_commit_that_has_only_a_marker(job):
    table = create_iceberg_table(job, SCHEMA)
    append_numbers(job, [1, 2])
    append_numbers(job, [10, 20], date=NEXT_RUN_DATE)
    remove_properties(table, "graphcluster.commits.")
    snapshot = table.current_snapshot()
    append_numbers(job, [1, 2], "--force")
    assert table.refresh().current_snapshot() == snapshot
    append_numbers(job, [3])
    assert read_numbers(table) == [3, 10, 20]
    with edit_metadata(table) as metadata:
        metadata["metadata-log"] = metadata["metadata-log"][-2:]
    assert "no longer identifies its data files" in append_numbers(job, [30], date=NEXT_RUN_DATE, expected_status=1)


@pytest.mark.parametrize("change", ["compaction", "position delete"])
def test_second_append_fails_with_advice_after_another_writer_changed_its_rows(job, change):
    table = create_iceberg_table(job, SCHEMA)
    append_numbers(job, [1, 2])
    if change == "compaction":
        table.overwrite(table.refresh().scan().to_arrow())
    else:
        commit_delete_files(table, [write_position_deletes(job, list_data_paths(table)[0], [0])])
    expected = read_numbers(table)
    assert "Skipped" in job.run_pipeline()
    message = append_numbers(job, [2, 3], expected_status=1)
    [marker] = [name for name in table.properties if name.startswith("graphcluster.appended.")]
    assert f"remove the table property {marker}" in message and read_numbers(table) == expected
    table.delete()
    remove_properties(table, marker)
    append_numbers(job, [2, 3])
    assert read_numbers(table) == [2, 3]


def test_run_repeats_commit_that_was_rolled_back(job):
    table = create_iceberg_table(job, SCHEMA)
    append_numbers(job, [1])
    first_snapshot_id = table.refresh().current_snapshot().snapshot_id
    append_numbers(job, [2])
    table.refresh().manage_snapshots().rollback_to_snapshot(first_snapshot_id).commit()
    assert read_numbers(table) == [1]
    job.run_pipeline()
    assert read_numbers(table) == [2]
    table.append(pa.table({"n": [7]}))
    expire_snapshots(table)
    assert "Skipped" in job.run_pipeline()


def test_run_repeats_commit_after_table_is_recreated(job):
    append_numbers(job, [1])
    catalog = open_iceberg_catalog(job)
    catalog.drop_table("a.t")
    table = catalog.create_table("a.t", SCHEMA)
    table.append(pa.table({"n": [7]}))
    job.run_pipeline()
    assert read_numbers(table) == [1, 7]


@pytest.mark.parametrize("name", ["run-date", "Sales Region", "région", "1st"])
def test_partition_name_that_is_invalid_in_avro(job, name):
    data = pa.table({"id": [1], name: ["x"]})
    table = create_iceberg_table(job, data.schema, [name])
    table.append(data)
    for value in "yz":
        append_query(job, f"""SELECT 2::BIGINT AS id, '{value}' AS "{name}" """, partition_by=name)
    assert sorted(task.file.partition[0] for task in table.refresh().scan().plan_files()) == ["x", "z"]
    assert read_all_rows(job) == convert_to_tuples(table.scan().to_arrow()) == [(1, "x"), (2, "z")]
    assert select_ids(job, [f""""{name}" = 'z'"""]).popitem()[1] == [2]


@pytest.mark.parametrize(
    "values",
    [
        ["'null'", "'__HIVE_DEFAULT_PARTITION__'", "''", "'..'", "'a/b c+d%e'", "repeat('☃', 100)"],
        ["-1.50::DECIMAL(9, 2)", "1.28::DECIMAL(9, 2)"],
        ["true", "false"],
        ["1.5::DOUBLE", "'inf'::DOUBLE"],
        ["X'00ff41'"],
        ["DATE '0001-01-01'", "DATE '9999-12-31'"],
        ["arrow_cast(-1, 'Timestamp(Microsecond, Some(\"UTC\"))')"],
    ],
    ids=lambda values: values[0],
)
def test_partition_values_round_trip(job, values):
    rows = ", ".join(f"({index}, {value})" for index, value in enumerate([*values, "NULL"]))
    query = f"SELECT * FROM (VALUES {rows}) AS v(id, part)"
    sinks = [{"from": "t", **ICEBERG_TABLE, "partition_by": "part"}, {"from": "t", "path": "expected.parquet"}]
    job.write_pipeline({"t": query}, catalogs=CATALOGS, sinks=sinks).run_pipeline()
    expected = convert_to_tuples(pq.read_table(job.directory / "expected.parquet"))
    table = open_iceberg_catalog(job).load_table("a.t")
    assert read_all_rows(job) == convert_to_tuples(table.scan().to_arrow()) == expected
    assert table.scan("part IS NULL").to_arrow()["id"].to_pylist() == [len(values)]


def test_rejects_uuid_partition_in_validation(job):
    create_iceberg_table(job, pa.schema({"id": pa.uuid()}), ["id"])
    sources = {"s": {**ICEBERG_TABLE, "optional": True}}
    job.write_pipeline(catalogs=CATALOGS, sources=sources, sinks=[{"from": "s", **ICEBERG_TABLE}])
    assert "partition field id has the type uuid" in job.run_command("validate", job.pipeline_path, expected_status=1)


def test_string_bounds_cover_row_groups_with_long_values(job):
    schema = pa.schema({"id": pa.int64(), "word": pa.string()})
    table = create_iceberg_table(job, schema, properties={"write.parquet.row-group-size-bytes": "1"})
    words = "CASE WHEN value < 20000 THEN 'a' ELSE repeat('z', 100) END"
    append_query(job, f"SELECT value AS id, {words} AS word FROM range(20001)")
    [task] = table.refresh().scan().plan_files()
    assert len(task.file.split_offsets) > 1
    assert table.scan("word > 'b'").to_arrow()["id"].to_pylist() == [20000]
    assert select_ids(job, ["word > 'b'"]) == {"word > 'b'": [20000]}

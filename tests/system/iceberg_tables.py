"""Builds Iceberg tables with pyiceberg, including what only other engines write, and reads them with a pipeline."""

import contextlib
import json
import uuid
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg import manifest
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyiceberg.table.update import AddSnapshotUpdate, SetSnapshotRefUpdate
from pyiceberg.typedef import Record
from sinks import CATALOGS, ICEBERG_TABLE, open_iceberg_catalog


def create_iceberg_table(job, schema, partition_by=(), **options):
    """Creates the table of `ICEBERG_TABLE`. An element of `partition_by` is a column, or (column, transform)."""
    catalog = open_iceberg_catalog(job)
    catalog.create_namespace("a")
    table = catalog.create_table("a.t", schema, **options)
    with table.update_spec() as spec:
        for field in partition_by:
            spec.add_identity(field) if isinstance(field, str) else spec.add_field(*field)
    return table


def run_queries(job, queries, source=ICEBERG_TABLE):
    """Returns the rows of each query as tuples, sorted by the first column. The queries read `source` as `s`."""
    steps = {f"query_{index}": query for index, query in enumerate(queries)}
    sinks = [{"from": name, "path": f"{name}.parquet", "allow_empty": True} for name in steps]
    # A source that is not optional is also scanned without filters, to check that it has a row.
    sources = {"s": {**source, "optional": True}}
    job.write_pipeline(steps, name="reader", catalogs=CATALOGS, sources=sources, sinks=sinks)
    job.run_pipeline("--force")
    return [convert_to_tuples(pq.read_table(job.directory / sink["path"])) for sink in sinks]


def read_all_rows(job, source=ICEBERG_TABLE):
    return run_queries(job, ["SELECT * FROM s"], source)[0]


def convert_to_tuples(table):
    return sorted((tuple(row.values()) for row in table.to_pylist()), key=lambda row: row[0])


def select_ids(job, filters):
    """Returns the sorted values of the column `id` that match each of `filters`."""
    results = run_queries(job, [f"SELECT id FROM s WHERE {condition}" for condition in filters])
    return {condition: [row[0] for row in rows] for condition, rows in zip(filters, results, strict=True)}


@contextlib.contextmanager
def edit_metadata(table):
    """Yields the JSON of the table's current metadata file, and writes it back."""
    path = Path(table.refresh().metadata_location.removeprefix("file://"))
    metadata = json.loads(path.read_text())
    yield metadata
    path.write_text(json.dumps(metadata))


def describe_file(path, record_count, partition=(), content=DataFileContent.DATA, **fields):
    """Returns the manifest entry of a file, without column statistics."""
    fields = {"file_format": FileFormat.PARQUET, "file_size_in_bytes": path.stat().st_size, **fields}
    return DataFile.from_args(
        file_path=str(path), record_count=record_count, partition=Record(*partition), content=content, **fields
    )


def write_parquet_file(job, data, field_ids=(), partition=(), content=DataFileContent.DATA, **fields):
    """Writes `data` with `field_ids` on its top-level columns, and returns its manifest entry."""
    if field_ids:
        field_metadata = [{"PARQUET:field_id": str(field_id)} for field_id in field_ids]
        data = data.cast(pa.schema(map(pa.Field.with_metadata, data.schema, field_metadata)))
    path = job.directory / f"{uuid.uuid4()}.parquet"
    pq.write_table(data, path)
    return describe_file(path, len(data), partition, content, **fields)


def write_position_deletes(job, data_path, positions, partition=()):
    data = pa.table({"file_path": [data_path] * len(positions), "pos": positions})
    return write_parquet_file(job, data, [2147483546, 2147483545], partition, DataFileContent.POSITION_DELETES)


def write_equality_deletes(job, keys, field_ids, partition=()):
    return write_parquet_file(job, keys, field_ids, partition, DataFileContent.EQUALITY_DELETES, equality_ids=field_ids)


def commit_data_files(table, files):
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
        for file in files:
            append.append_data_file(file)


class DeleteManifestWriter(manifest.ManifestWriterV2):
    def content(self):
        return manifest.ManifestContent.DELETES

    @property
    def _meta(self):
        return {**super()._meta, "content": "deletes"}


def commit_delete_files(table, files, writer_class=DeleteManifestWriter):
    """Commits delete files, which pyiceberg can read but does not write."""
    parent, snapshot_id = table.refresh().current_snapshot(), table.metadata.new_snapshot_id()
    sequence_number = table.metadata.next_sequence_number()
    manifest_file, list_file = (table.io.new_output(f"{table.location()}/{uuid.uuid4()}.avro") for _ in range(2))
    with writer_class(table.spec(), table.schema(), manifest_file, snapshot_id, "null") as writer:
        for file in files:
            status = manifest.ManifestEntryStatus.ADDED
            writer.add_entry(manifest.ManifestEntry.from_args(status=status, snapshot_id=snapshot_id, data_file=file))
    with manifest.write_manifest_list(2, list_file, snapshot_id, parent.snapshot_id, sequence_number, "null") as output:
        output.add_manifests([*parent.manifests(table.io), writer.to_manifest_file()])
    snapshot = Snapshot(
        snapshot_id=snapshot_id,
        parent_snapshot_id=parent.snapshot_id,
        sequence_number=sequence_number,
        manifest_list=list_file.location,
        summary=Summary(Operation.DELETE, **parent.summary.additional_properties),
        schema_id=table.schema().schema_id,
    )
    reference = SetSnapshotRefUpdate(ref_name="main", type="branch", snapshot_id=snapshot_id)
    table.catalog.commit_table(table, (), (AddSnapshotUpdate(snapshot=snapshot), reference))
    table.refresh()


def list_data_paths(table):
    return [task.file.file_path for task in table.refresh().scan().plan_files()]

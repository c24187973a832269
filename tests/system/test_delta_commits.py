"""A second append replaces the first, and a run is skipped only if the Delta table still has its commit."""

import hashlib
import json
import shutil

import pyarrow as pa
import pytest
from delta_log import get_entry_path, read_commit, write_commit
from deltalake import write_deltalake
from jobs import RUN_DATE, open_delta, read_delta
from sinks import NEXT_RUN_DATE

SOURCE_SQL = "SELECT id, 'a b/%é' || (id % 2) AS p FROM s"


def write_pipeline(job, ids, sql=SOURCE_SQL, **sink):
    """Writes a pipeline that appends `ids` to the table `out`, which it can read as `previous`."""
    path = job.directory / "in.csv"
    contents = "".join(f"{value}\n" for value in ["id", *ids])
    if not path.exists() or path.read_text() != contents:
        path.write_text(contents)
    sources = {"s": {"path": "in.csv"}}
    if "previous" in sql:
        sources["previous"] = {"path": "out", "format": "delta", "optional": True, "schema": {"id": "bigint"}}
    sinks = [{"from": "t", "path": "out", "format": "delta", "mode": "append", "allow_empty": True, **sink}]
    return job.write_pipeline({"t": sql}, sources=sources, sinks=sinks)


def read_ids(job):
    return sorted(read_delta(job.directory / "out")["id"].to_pylist())


def append_externally(job, ids, **options):
    write_deltalake(job.directory / "out", pa.table({"id": ids, "p": ["x"] * len(ids)}), mode="append", **options)


def clean_log(table_path):
    """Leaves only a checkpoint and the last entry."""
    table = open_delta(table_path)
    table.create_checkpoint()
    for version in range(table.version()):
        get_entry_path(table_path, version).unlink()


@pytest.mark.parametrize("partition_by", [[], ["p"]])
def test_second_append_replaces_first_in_one_commit(job, partition_by):
    write_pipeline(job, [1, 2], partition_by=partition_by).run_pipeline()
    write_pipeline(job, [1, 30]).run_pipeline(date=NEXT_RUN_DATE)
    append_externally(job, [2])
    for version, ids in enumerate([[2, 2, 400], [1, 2]], start=3):
        write_pipeline(job, ids).run_pipeline()
        assert read_ids(job) == sorted([1, 30, 2, *ids])
        assert open_delta(job.directory / "out").version() == version
    write_pipeline(job, [1], SOURCE_SQL + " WHERE false").run_pipeline()
    assert [row["id"] for row in job.run_sql(f"SELECT id FROM '{job.directory}/out' ORDER BY id")] == [1, 2, 30]


def test_second_append_replaces_all_commits_under_step_key(job):
    """Existing tables have such commits: keyed by step name, and each with only the rows that were missing."""
    table_path = job.directory / "out"
    write_pipeline(job, [1]).run_pipeline()
    shutil.rmtree(table_path)
    [record_path] = (job.directory / ".graphcluster").rglob("*.json")
    digest_input = json.dumps([json.loads(record_path.read_text())["params_hash"], "t"], separators=(",", ":"))
    prefix = f"{RUN_DATE}-{hashlib.sha256(digest_input.encode()).hexdigest()[:16]}"
    # The second commit was retried after version 1, so its transactions have an earlier version than it.
    for version, transaction_version in ((0, 0), (1, None), (2, 1)):
        append_externally(job, [10 + version])
        if transaction_version is not None:
            key = f"{prefix}-{version:012}"
            actions = [action for action in read_commit(table_path, version) if "commitInfo" not in action]
            actions += [
                {"txn": {"appId": f"graphcluster/job/{id}", "version": transaction_version}} for id in (key, prefix)
            ]
            marker = {"pipeline": "job", "edition": key, "base": None, "foreign": None}
            write_commit(table_path, version, {"commitInfo": {"graphcluster": marker}}, *actions)
    for ids in ([1, 2], [3, 4, 5]):
        write_pipeline(job, ids).run_pipeline()
        assert read_ids(job) == [*ids, 11]


@pytest.mark.parametrize(
    ("change_table", "expected"),
    [
        (lambda path: open_delta(path).optimize.compact(), "version 2 has compacted or changed its files"),
        (lambda path: open_delta(path).delete("id = 1"), "version 2 has compacted or changed its files"),
        (clean_log, "log cleanup has removed"),
    ],
)
def test_second_append_fails_if_files_cannot_be_identified(job, change_table, expected):
    write_pipeline(job, [1, 2]).run_pipeline()
    append_externally(job, [9])
    change_table(job.directory / "out")
    expected_ids = read_ids(job)
    assert "Skipped" in job.run_pipeline()
    job.run_pipeline("--force")
    output = write_pipeline(job, [1, 2, 3]).run_pipeline(expected_status=1)
    assert expected in output
    assert "mode: replace_partition" in output
    assert read_ids(job) == expected_ids


def test_second_append_after_its_files_were_deleted(job):
    write_pipeline(job, [1, 2], partition_by="p").run_pipeline()
    open_delta(job.directory / "out").delete("id = 1")
    write_pipeline(job, [1, 2, 3]).run_pipeline()
    assert read_ids(job) == [1, 2, 3]


def test_second_append_fails_while_table_is_append_only(job):
    append_externally(job, [2], configuration={"delta.appendOnly": "true"})
    write_pipeline(job, [1, 2]).run_pipeline()
    assert "delta.appendOnly" in write_pipeline(job, [5]).run_pipeline(expected_status=1)
    open_delta(job.directory / "out").alter.set_table_properties({"delta.appendOnly": "false"})
    job.run_pipeline()
    assert read_ids(job) == [2, 5]


def test_source_excludes_append_that_run_replaces(job):
    sql = f"{SOURCE_SQL} WHERE id NOT IN (SELECT id FROM previous)"
    write_pipeline(job, [1, 2], sql, partition_by="p").run_pipeline()
    write_pipeline(job, [1, 2, 3], sql).run_pipeline()
    for ids in ([1, 2, 3, 4], [1, 2, 3, 4, 5]):
        write_pipeline(job, ids, sql).run_pipeline(date=NEXT_RUN_DATE)
        assert read_ids(job) == ids


def replace_table(table_path):
    shutil.rmtree(table_path)
    for mode in ("error", "overwrite"):
        write_deltalake(table_path, pa.table({"id": [9], "p": ["x"]}), mode=mode)


def compact_and_restore(table_path):
    open_delta(table_path).optimize.compact()
    open_delta(table_path).restore(0)


@pytest.mark.parametrize("sink", [{"mode": "append"}, {"mode": "merge", "key": "id"}])
@pytest.mark.parametrize(
    "lose_commit",
    [
        lambda path: get_entry_path(path, 1).write_text(""),
        lambda path: get_entry_path(path, 1).unlink(),
        lambda path: open_delta(path).restore(0),
        compact_and_restore,
        replace_table,
    ],
)
def test_run_repeats_lost_commit(job, lose_commit, sink):
    append_externally(job, [9])
    write_pipeline(job, [1], **sink).run_pipeline()
    lose_commit(job.directory / "out")
    assert read_ids(job) == [9]
    assert "Skipped" not in job.run_pipeline()
    assert read_ids(job) == [1, 9]
    assert "Skipped" in job.run_pipeline()


def test_append_after_restore_replaces_restored_rows(job):
    for ids in ([1], [2, 3]):
        write_pipeline(job, ids).run_pipeline()
    open_delta(job.directory / "out").restore(0)
    job.run_pipeline()
    assert read_ids(job) == [2, 3]

"""Parsing and validation of pipeline files."""

import json
from pathlib import Path

import jsonschema
import pytest
import yaml

REPOSITORY_ROOT = Path(__file__).parents[2]

VALID_PIPELINE = """\
version: 1
name: job
params: { k: 2 }
sources:
  nodes: { path: nodes.csv }
steps:
  - name: edges
    sql: SELECT id AS src, id + 1 AS dst FROM nodes
  - name: segments
    sql: SELECT * FROM graph_cluster('edges', 'nodes', $k, seed => 1)
checks:
  - { name: any, sql: SELECT 1 FROM segments WHERE cluster_id < 0 }
sinks:
  - { from: segments, path: out/, format: csv }
"""


@pytest.fixture(autouse=True)
def write_nodes(tmp_path):
    (tmp_path / "nodes.csv").write_text("id,x\n1,0.5\n2,1.5\n")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_validate_and_dry_run_write_nothing(job, encoding):
    job.pipeline_path.write_bytes(VALID_PIPELINE.replace("\n", "\r\n").encode(encoding))
    assert "is valid" in job.run_command("validate", job.pipeline_path)
    assert "Would publish segments" in job.run_pipeline("--dry-run")
    assert sorted(path.name for path in job.directory.iterdir()) == [
        job.working_directory.name,
        "job.yaml",
        "nodes.csv",
    ]


@pytest.mark.parametrize(
    ("original", "replacement", "line", "expected"),
    [
        ("sources:", "sourcs:", 4, "Did you mean `sources`?"),
        ("path: nodes.csv", "path: nodes.csv, optionl: true", 5, "Did you mean `optional`?"),
        ("format: csv", "format: parqet", 14, "Did you mean `parquet`?"),
        ("k: 2", "k: { type: int, defalt: 2 }", 3, "Did you mean `default`?"),
        ("k: 2", "k: 2, k: 3", 3, "duplicate key `k`"),
        ("k: 2", "k: { type: int }", 3, "--param k=VALUE"),
        ("k: 2", "k: 1", 10, "k must be an integer from 2"),
        ("version: 1", "version: 2", 1, "only version 1"),
        ("name: job", "name: ../job", 2, "letters, digits"),
        ("name: job", "name: job\ntimeout: 5", 3, "with a unit"),
        ("name: job", "name: job\nschedule: { cron: '0 25 * * *' }", 3, "schedule.cron"),
        ("name: job", "name: job\nschedule: { cron: '0 2 * * *', timezone: Europe/Berln }", 3, "'Europe/Berlin'"),
        ("name: job", "name: job\nstorage: { endpoint_url: x }", 3, "'aws_endpoint_url'"),
        ("$k", "$kk", 10, "unknown parameter 'kk'"),
        ("$k", "${k}", 10, "not replaced in SQL"),
        ("nodes.csv", "'${env:NOT_SET_ANYWHERE}'", 5, "NOT_SET_ANYWHERE is not set"),
        ("nodes.csv", "nodes.csv, schema: { id: integr }", 5, "unknown SQL type"),
        ("SELECT id AS", "SELEC id AS", 8, "SELEC"),
        ("SELECT id AS src, id + 1 AS dst FROM nodes", "DROP TABLE nodes", 8, "expected one query"),
        ("id + 1", "idd + 1", 8, "idd"),
        ("FROM nodes", "FROM node", 8, "Did you mean 'nodes'?"),
        ("'edges'", "'edge'", 10, "Did you mean 'edges'?"),
        ("seed", "sede", 10, "seed"),
        ("cluster_id <", "clustr <", 12, "clustr"),
        ("name: segments", "name: Nodes", 9, "another source or step"),
        ("from: segments", "from: segment", 14, "Did you mean 'segments'?"),
        ("format: csv", "format: csv, partition_by: clusterid", 14, "Did you mean 'cluster_id'?"),
        ("format: csv", "format: csv, mode: merge, key: node_id", 14, "merge requires format: delta"),
        ("out/, format: csv", "out.csv, mode: append", 14, "Use a directory path"),
        ("out/", "out/$run_date/", 14, "write ${run_date}"),
        ("out/", "out/${run_date}/", 14, "needs quotes"),
        ("out/", "s3:/lake/out/", 14, "two slashes"),
        ("name: job", "name: job\nstorage: { aws_secret_access_key:hunter2 }", 3, "add a space"),
        (
            "name: job",
            "name: job\ncatalogs: { c: 'postgres://me:hunter2@127.0.0.1' }",
            3,
            "a string, expected a mapping",
        ),
        ("out/, format: csv", "nodes.csv", 5, "would overwrite this file"),
    ],
)
def test_validation_error_reports_line(job, original, replacement, line, expected):
    job.pipeline_path.write_text(VALID_PIPELINE.replace(original, replacement, 1))
    message = job.run_command("validate", job.pipeline_path, expected_status=2)
    assert f"job.yaml, line {line}: " in message and expected in message, message
    assert "hunter2" not in message


def test_supports_yaml_merge_keys(job):
    job.pipeline_path.write_text(
        VALID_PIPELINE.replace("- { from", "- &sink { from") + "  - { <<: *sink, path: other/ }\n"
    )
    assert job.run_pipeline("--dry-run").count("Would publish") == 2


def test_brackets_in_strings_and_comments_are_not_nesting(job):
    brackets = "[{" * 3000
    job.pipeline_path.write_text(f"# {brackets}\ndescription: '{brackets}'\n{VALID_PIPELINE}")
    assert "is valid" in job.run_command("validate", job.pipeline_path)


def test_reports_all_errors_once(job):
    job.pipeline_path.write_text(
        VALID_PIPELINE.replace("id + 1", "idd + 1").replace("FROM segments WHERE", "FROM nowhere WHERE")
    )
    message = job.run_pipeline(expected_status=2)
    assert message.count("job.yaml, line") == 2 and "idd" in message and "nowhere" in message


def test_rejects_invalid_parameters(job):
    job.pipeline_path.write_text(VALID_PIPELINE)
    assert "expected an integer" in job.run_pipeline("--param", "k=two", expected_status=2)
    assert "unknown parameter 'kk'" in job.run_pipeline("--param", "kk=2", expected_status=2)


def test_validate_detects_missing_model(job):
    job.pipeline_path.write_text(
        VALID_PIPELINE.replace(
            "graph_cluster('edges', 'nodes', $k, seed => 1)", "cluster_predict('m', 'edges', 'nodes')"
        )
    )
    assert "there is no model at" in job.run_command("validate", job.pipeline_path, expected_status=1)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30)),
            "limit|exceeds 4 MiB",
        ),
        (f"steps: [&a {{name: a, sql: {'x' * 100000}}}, {'*a, ' * 30000}]", "exceeds 4 MiB"),
        ("a: " + "[" * 125000 + "]" * 125000, "exceeds the limit of 64 levels"),
        ("a: 1\nb:\n" + "- " * 100000, "exceeds the limit of 64 levels"),
        ("a: &a [*a]", "limit"),
        ("#" * 300000, "exceeds 256 KiB"),
        ("", "missing key|expected a pipeline"),
    ],
    ids=[
        "nested aliases",
        "repeated alias",
        "deep flow nesting",
        "deep block nesting",
        "alias cycle",
        "large file",
        "empty",
    ],
)
def test_rejects_file_beyond_limits(job, text, expected):
    job.pipeline_path.write_text(text)
    message = job.run_command("validate", job.pipeline_path, expected_status=2)
    assert any(fragment in message for fragment in expected.split("|")), message


def test_json_schema_is_current_and_accepts_examples(job):
    schema_text = job.run_command("schema")
    assert (REPOSITORY_ROOT / "pipelines/pipeline.schema.json").read_text() == schema_text, "run `make options`"
    schema = json.loads(schema_text)
    for file in (REPOSITORY_ROOT / "pipelines").glob("*.yaml"):
        jsonschema.validate(yaml.safe_load(file.read_text()), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(yaml.safe_load(VALID_PIPELINE.replace("path:", "pth:")), schema)

"""Secrets and control characters in a run's log, errors and history."""

import json

import pytest
from jobs import parse_json_lines, wait_for_exit
from servers import ACCESS_KEY_ID, SECRET_ACCESS_KEY

SECRET = "hunter2-Zq9"


def read_history_text(job):
    return "".join(file.read_text() for file in job.directory.glob(".graphcluster/**/*.json"))


def echo_parameter(job, name, value, **declaration):
    """Quotes the parameter in check rows, a path and an error. Returns all output and the history."""
    checks = [
        {"name": "rows", "sql": f"SELECT ${name} AS v, [${name}] AS list", "on_failure": "warn"},
        {"name": "cast", "sql": f"SELECT 1 FROM t WHERE CAST(CASE WHEN $fail AND n = 1 THEN ${name} END AS INT) = 0"},
    ]
    sinks = [{"from": "t", "path": f"out/${{{name}}}.csv"}]
    params = {name: {"type": "string", **declaration}, "fail": False}
    job.write_pipeline({"t": "SELECT value AS n FROM range(2)"}, params=params, checks=checks, sinks=sinks)
    output = job.run_pipeline("--param", f"{name}={value}", "--log-format", "json")
    output += job.run_pipeline("--param", f"{name}={value}", "--param", "fail=true", expected_status=1)
    return output + read_history_text(job)


@pytest.mark.parametrize("name", ["signing_key", "hmacKey", "key", "db_pwd", "db_pass", "tokenValue", "key2"])
def test_secret_parameter_is_recognized_by_name(job, name):
    output = echo_parameter(job, name, SECRET)
    assert "| *** | [***] |" in output and "'***'" in output and "Zq9" not in output


@pytest.mark.parametrize(
    ("name", "declaration", "is_secret"),
    [
        ("pin", {"secret": True}, True),
        ("key", {"secret": False}, False),
        ("merge_key", {}, False),
        ("key_column", {}, False),
        ("bypass", {}, False),
    ],
)
def test_declaration_and_exempt_names(job, name, declaration, is_secret):
    assert (SECRET in echo_parameter(job, name, SECRET, **declaration)) != is_secret
    assert {"name": name, "value": "***" if is_secret else SECRET} in job.read_history()[0]["params"]


@pytest.mark.parametrize("value", ["line1\nZq9line2\n", "a\r\nZq9", "Zq9\"'\\\t x", "Zq9 \x1b%41é"])
def test_multi_line_and_escaped_secret_is_redacted(job, value):
    assert "Zq9" not in echo_parameter(job, "token", value)


def test_secret_in_url_path_is_redacted(job, s3_directory):
    sources = {"s": {"path": f"{s3_directory}/${{token}}/x.csv"}}
    job.write_pipeline(params={"token": {"type": "string"}}, sources=sources)
    output = job.run_pipeline("--param", "token=Zq9 é{x}", expected_status=1) + read_history_text(job)
    assert "/***/x.csv" in output and "Zq9" not in output


def test_short_and_invalid_secrets_are_redacted(job):
    job.write_pipeline(params={"pin": {"type": "int", "secret": True}})
    assert "expected an integer, but got '***'" in job.run_pipeline("--param", "pin=x7", expected_status=2)
    job.run_pipeline("--param", "pin=42")
    assert job.read_history()[0]["params"] == [{"name": "pin", "value": "***"}]


def test_redaction_keeps_words_hashes_and_record_structure(job):
    params = {"key": "lish", "a_token": "${env:HASH}", "use_token": True, "b_token": "rows", "directory": "${env:PWD}"}
    job.write_pipeline({"rows": "SELECT 1 AS n"}, params=params, sinks=[{"from": "rows", "path": "out.csv"}])
    job.env.update(HASH="none", PWD=str(job.directory))
    job.run_pipeline()
    job.env["HASH"] = pipeline_hash = job.read_history()[0]["pipeline_hash"]
    stdout, stderr = wait_for_exit(job.start_command("run", job.pipeline_path, "--log-format", "json"))
    assert f"Published 1 row of *** to {job.directory}/out.csv" in stderr
    for record in (json.loads(stdout), job.read_history()[1]):
        assert (record["pipeline_hash"], record["steps"][0]["name"]) == (pipeline_hash, "rows")
        assert record["sinks"][0]["rows"] == 1 and {"name": "use_token", "value": "true"} in record["params"]


@pytest.mark.parametrize(
    "arguments",
    [[f"token:{SECRET}"], ["token", SECRET], ["token=", SECRET], [f"token:{SECRET}=="], ["Zq9="], [f"tokn={SECRET}"]],
)
def test_mistyped_parameter_does_not_echo_value(job, arguments):
    job.write_pipeline(params={"token": "default"})
    output = job.run_pipeline("--param", *arguments, expected_status=2)
    assert "param" in output and "Zq9" not in output


def test_control_characters_do_not_forge_log_lines(job):
    forged_text = "x\njob 2027-01-01: forged\n\tforged\r\x1b[2J"
    checks = [{"name": forged_text, "sql": f'SELECT $text AS "{forged_text}"'}]
    job.write_pipeline(params={"text": forged_text}, checks=checks)
    output = job.run_pipeline(expected_status=3)
    assert "\x1b" not in output and "\njob 2027-01-01: forged" not in output
    table_rows = [line for line in output.splitlines() if line.startswith("\t|")]
    assert len(table_rows) == 2 and all(row.count("forged") == 2 for row in table_rows)
    _, stderr = wait_for_exit(job.start_command("run", job.pipeline_path, "--log-format", "json"), 3)
    assert [event["level"] for event in parse_json_lines(stderr)] == ["warning", "error"]


def test_secrets_are_redacted_from_logs_errors_and_history(job, s3_directory, proxy):
    token, password = "session-token-51c2", "p@ss-77d1"
    endpoint = job.env["AWS_ENDPOINT_URL"]
    job.env = {"MY_ID": ACCESS_KEY_ID, "MY_TOKEN": token, "DB_PASSWORD": password}
    storage = {
        "aws_endpoint_url": endpoint,
        "aws_access_key_id": "${env:MY_ID}",
        "aws_secret_access_key": SECRET_ACCESS_KEY,
        "aws_session_token": "${env:MY_TOKEN}",
    }
    params = {"suffix": "${env:DB_PASSWORD}", "fail": False}
    steps = {"t": "SELECT CAST(concat(value, CASE WHEN $fail THEN $suffix END) AS INT) AS n FROM range(1)"}
    job.write_pipeline(steps, params=params, storage=storage, sinks=[{"from": "t", "path": f"{s3_directory}/x.csv"}])
    proxy.inject_fault = lambda method, path: 404 if method == "HEAD" else 400
    output = job.run_pipeline(expected_status=1) + job.run_pipeline("--log-format", "json", expected_status=1)
    output += job.write_pipeline(steps, params=params).run_pipeline("--param", "fail=true", expected_status=1)
    assert "x-amz-security-token: ***" in output.lower()
    output += "".join(file.read_text() for file in job.directory.glob(".graphcluster/**/*.json"))
    assert "Cannot cast string '0***'" in output
    assert not any(secret in output for secret in (ACCESS_KEY_ID, SECRET_ACCESS_KEY, token, password))

"""`.xlsx` output, and the warning about CSV cells that look like formulas."""

import zipfile
from xml.etree import ElementTree

import pytest

FORMULA_QUERY = "SELECT '=1+1' AS id"


def read_worksheet(path):
    """Returns the rows of the first worksheet, each as a dict from the column letter to a str, float or bool."""

    def parse_cell(cell):
        assert cell.find("{*}f") is None
        text = "".join(cell.itertext())
        return {"inlineStr": str, "b": lambda text: text == "1", None: float}[cell.get("t")](text)

    with zipfile.ZipFile(path) as archive:
        sheet = ElementTree.fromstring(archive.read("xl/worksheets/sheet1.xml"))
    return [{cell.get("r")[0]: parse_cell(cell) for cell in row} for row in sheet.findall(".//{*}row")]


def test_cells_keep_their_values(job):
    cases = {
        "'=1+1'": "=1+1",
        "'007'": "007",
        "999999999999999": 999999999999999.0,
        "9007199254740993": "9007199254740993",
        "-1234567890123456": "-1234567890123456",
        "'12.50'::DECIMAL(38, 20)": 12.5,
        "'0.1234567890123456'::DECIMAL(20, 16)": "0.1234567890123456",
        "0.1::FLOAT": 0.1,
        "'NaN'::DOUBLE": "NaN",
        "true": True,
        "NULL::INT": None,
        "DATE '2027-01-01'": 46388.0,
        "DATE '1899-01-01'": "1899-01-01",
        "TIMESTAMP '2027-01-01 06:00:00'": 46388.25,
        "TIMESTAMP '2027-01-01 06:00:00.000001'": "2027-01-01T06:00:00.000001",
        "arrow_cast(5, 'Dictionary(Int32, Int64)')": 5.0,
    }
    letters = [chr(ord("A") + index) for index in range(len(cases))]
    columns = ", ".join(f'{sql} AS "{letter}"' for sql, letter in zip(cases, letters, strict=True))
    job.run_sql(f"SELECT {columns}", "--output", "out.xlsx")
    header, row = read_worksheet(job.working_directory / "out.xlsx")
    assert list(header.values()) == letters
    assert {sql: row.get(letter) for sql, letter in zip(cases, letters, strict=True)} == cases


def test_copy_and_sink_write_workbooks(job):
    path = job.directory / "out.xlsx"
    assert job.run_sql(f"COPY ({FORMULA_QUERY}) TO '{path}'") == [{"count": 1}]
    assert read_worksheet(path) == [{"A": "id"}, {"A": "=1+1"}]
    job.write_pipeline({"rows": "SELECT '@x' AS id"}, sinks=[{"from": "rows", "path": "out.xlsx"}]).run_pipeline()
    assert read_worksheet(path) == [{"A": "id"}, {"A": "@x"}]


@pytest.mark.parametrize(
    ("query", "expected_error"),
    [
        ("SET datafusion.execution.batch_size = 2000000; SELECT * FROM range(1048576)", "1,048,575"),
        ("SELECT repeat('x', 32768) AS note", "row 1 of column 'note', but the limit of .xlsx is 32,767"),
        ("SELECT [1] AS pair", "column 'pair' has the nested type"),
    ],
)
def test_rejects_what_excel_cannot_hold(job, query, expected_error):
    assert expected_error in job.run_command("sql", "--output", "out.xlsx", query, expected_status=1)
    assert not list(job.working_directory.iterdir())


def test_warns_about_formulas_in_csv(job):
    sinks = [{"from": "rows", "path": "file.csv"}, {"from": "rows", "path": "directory/", "format": "csv"}]
    logs = [
        job.run_command("sql", "--format", "csv", FORMULA_QUERY),
        job.run_command("sql", "--output", "out.csv", FORMULA_QUERY),
        job.run_command("sql", f"COPY ({FORMULA_QUERY}) TO 'copy.csv'"),
        *(job.write_pipeline({"rows": FORMULA_QUERY}, sinks=[sink]).run_pipeline() for sink in sinks),
    ]
    for log in logs:
        assert "'=1+1' in column 'id'" in log and ".xlsx" in log
    assert (job.working_directory / "out.csv").read_text() == "id\n=1+1\n"
    assert "formula" not in job.run_command("sql", "--format", "csv", "SELECT -1 AS a, '-2.5' AS b, '-' AS c")

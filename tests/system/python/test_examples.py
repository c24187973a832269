"""Checks the examples, the code in the docs and the type stub against the package."""

import ast
import re
import subprocess
from pathlib import Path

import pytest

from graphcluster import _native


def extract_code_blocks(page, language):
    blocks = re.findall(f"```{language}\n(.*?)```", page.read_text(), re.DOTALL)
    assert blocks
    return blocks


def test_python_doc_examples_run(examples_directory, run_python):
    result = run_python("\n".join(extract_code_blocks(examples_directory.parent / "docs/python.md", "python")))
    assert result.returncode == 0, result.stderr


def test_walkthrough_recovers_clusters_and_plots(examples_directory, run_python, work_directory):
    matching_count = (
        "clustered_customers.group_by(pl.col('id') % 4, 'cluster_id').len().top_k(4, by='len')['len'].sum()"
    )
    result = run_python((examples_directory / "walkthrough.py").read_text() + f"\nassert {matching_count} > 2700")
    assert result.returncode == 0, result.stderr
    assert (work_directory / "clusters.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("name", ["own_context", "session", "polars_features"])
def test_rust_example_finds_four_balanced_clusters(binary, name):
    stdout = subprocess.check_output([Path(binary).parent / "examples" / name], text=True)
    sizes = [int(size) for size in re.findall(r"^(?:\| \d +\||cluster \d:) (\d+) ", stdout, re.MULTILINE)]
    assert len(sizes) == 4 and sum(sizes) == 2000 and min(sizes) > 400, stdout


def test_rust_doc_blocks_match_compiled_code(examples_directory):
    root = examples_directory.parent
    files = [*examples_directory.glob("*.rs"), root / "build.rs", root / "benches/interfaces.rs"]
    code = " ".join(" ".join(file.read_text() for file in files).split())
    for block in extract_code_blocks(root / "docs/rust.md", "rust"):
        assert " ".join(block.split()) in code


def test_stub_matches_native_module():
    def get_declarations(body):
        return {
            getattr(node, "name", None) or node.target.id: node
            for node in body
            if not isinstance(node, ignored_node_types)
        }

    def filter_public_names(names):
        return {name for name in names if not name.startswith("_")}

    ignored_node_types = ast.Import | ast.ImportFrom | ast.Expr
    stub = get_declarations(ast.parse(Path(_native.__file__).with_name("_native.pyi").read_text()).body)
    assert set(stub) == filter_public_names(vars(_native))
    assert filter_public_names(get_declarations(stub["Session"].body)) == filter_public_names(vars(_native.Session))

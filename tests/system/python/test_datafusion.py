"""`graphcluster.register`, with the `datafusion` package."""

import gc

import datafusion
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datafusion.object_store import AmazonS3

import graphcluster
from graphcluster._native import ForeignCall
from graphcluster._reporter import Reporter

CLUSTER_QUERY = "SELECT * FROM r2fgc_cluster('edges', 'features', 8, {'seed': 3, 'epochs': 10})"


def create_context(config=None):
    context = datafusion.SessionContext(config)
    graphcluster.register(context)
    return context


@pytest.fixture
def context(demo):
    context = create_context()
    context.register_parquet("edges", demo.edges)
    context.register_parquet("features", demo.features)
    return context


def query_rows(context, query):
    return context.sql(query).to_pydict()


def test_parquet_tables_match_cli(demo, context):
    query = "SELECT * FROM r2fgc_cluster('edges','features',8)"
    assert query_rows(context, query) == demo.run_cli_query(query)


def test_reads_partitioned_memory_tables_with_qualified_names(demo):
    context = create_context(datafusion.SessionConfig().with_default_catalog_and_schema("mine", "sales"))
    context.register_record_batches("edges", [[batch] for batch in pq.read_table(demo.edges).to_batches(500)])
    features = pq.read_table(demo.features).rename_columns({"logins": 'Log "ins".x'})
    context.from_arrow(features, '"Features"')
    assert query_rows(context, CLUSTER_QUERY.replace("'features'", """'mine.sales."Features"'""")) == demo.expected_rows


def test_reads_host_s3_store(demo, s3):
    context, directory = create_context(), s3.generate_directory_url()
    store = AmazonS3(
        bucket_name="lake",
        region=s3.env["AWS_REGION"],
        access_key_id=s3.env["AWS_ACCESS_KEY_ID"],
        secret_access_key=s3.env["AWS_SECRET_ACCESS_KEY"],
        endpoint=s3.endpoint,
        allow_http=True,
    )
    context.register_object_store("s3://", store, "lake")
    for name, file in [("edges", demo.edges), ("features", demo.features)]:
        pq.write_table(
            pq.read_table(file), f"{directory.removeprefix('s3://')}/{name}.parquet", filesystem=s3.filesystem
        )
        context.register_parquet(name, f"{directory}/{name}.parquet")
    assert query_rows(context, CLUSTER_QUERY) == demo.expected_rows


def test_calls_with_different_k_are_distinct(context):
    call_k2, call_k4 = (f"graph_cluster('edges', 'features', {k})" for k in (2, 4))
    scalars = f"SELECT (SELECT max(cluster_id) FROM {call_k2}) AS a, (SELECT max(cluster_id) FROM {call_k4}) AS b"
    assert query_rows(context, scalars) == {"a": [1], "b": [3]}
    union = f"SELECT count(DISTINCT cluster_id) AS k FROM (SELECT * FROM {call_k2} UNION SELECT * FROM {call_k4})"
    assert query_rows(context, union) == {"k": [4]}


def test_result_composes_with_joins_functions_and_aggregates(demo, context):
    view = "CREATE VIEW clusters AS SELECT * FROM graph_cluster('edges', 'features', 4, {'exclude': ['region']});"
    context.sql(view)
    gc.collect()
    for query in [
        "SELECT count(*) AS n FROM clusters",
        "SELECT node_id FROM clusters WHERE cluster_id = 1 ORDER BY 1 LIMIT 3",
        "SELECT * FROM cluster_quality('edges', 'clusters') ORDER BY cluster_id",
        """SELECT age > 40 AS old, round(cluster_nmi(region, cluster_id), 9) AS nmi
           FROM clusters JOIN features ON id = node_id GROUP BY 1 ORDER BY 1""",
    ]:
        assert query_rows(context, query) == demo.run_cli_query(view + query), query


def test_scans_lazily_on_each_execution():
    context = create_context()
    context.sql("CREATE TABLE edges (src INT, dst INT) AS VALUES (1, 2)")
    context.sql("CREATE VIEW broken AS SELECT src, dst / (src - 1) AS dst FROM edges")
    assert "normalized_adjacency" in str(query_rows(context, "EXPLAIN SELECT * FROM normalized_adjacency('broken')"))
    with pytest.raises(Exception, match="Divide by zero"):
        query_rows(context, "SELECT * FROM normalized_adjacency('broken')")
    frame = context.sql("SELECT * FROM normalized_adjacency('edges')")
    assert pa.table(frame).num_rows == 4
    context.sql("INSERT INTO edges VALUES (2, 3)").collect()
    assert frame.count() == 7


def test_saves_model_and_predicts(context, tmp_path):
    model = tmp_path / "model"
    with pytest.warns(graphcluster.Notice, match="graph_cluster: "):
        query_rows(context, f"SELECT * FROM graph_cluster('edges', 'features', 4, {{'save_model': '{model}'}})")
    predicted = query_rows(context, f"SELECT * FROM cluster_predict('{model}', 'edges', 'features')")
    assert (len(predicted["node_id"]), set(predicted["cluster_id"])) == (2000, {0, 1, 2, 3})


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("'edgse', 'features', 4", "no table or view named 'edgse'"),
        ("(SELECT src FROM edges), 'features', 4", "Create a view for a subquery"),
        ("'edges', 'features', 4, {'sead': 1}", "unknown option 'sead'. Did you mean 'seed'"),
        ("'edges', 'features', 4, seed => 1", "Unsupported function argument"),
        ("'edges', 'features', 4, {'device': 'abacus'}", "graph_cluster: option 'device' must be"),
    ],
)
def test_rejects_invalid_arguments(context, arguments, expected_message):
    with pytest.raises(Exception, match=expected_message):
        query_rows(context, f"SELECT * FROM graph_cluster({arguments})")


@pytest.mark.parametrize(
    "query",
    [
        "WITH edges AS (SELECT 1 AS src, 2 AS dst) SELECT * FROM normalized_adjacency('edges')",
        "WITH Edges AS (SELECT 1 AS src, 2 AS dst), b AS (SELECT * FROM normalized_adjacency('ed' || 'ges')) FROM b",
        "CREATE VIEW v AS WITH edges AS (SELECT 1 AS src, 2 AS dst) SELECT * FROM normalized_adjacency('edges')",
    ],
)
def test_rejects_cte_that_shadows_table(context, query):
    with pytest.raises(Exception, match="'edges' is a CTE"):
        query_rows(context, query)


@pytest.mark.parametrize(
    "query",
    [
        "WITH edges AS (SELECT * FROM normalized_adjacency('edges')) SELECT count(*) AS n FROM edges",
        "WITH edges AS (SELECT 1) SELECT count(*) AS n FROM normalized_adjacency('public.edges')",
        "SELECT count(*) AS n FROM (WITH edges AS (SELECT 1) SELECT * FROM edges), normalized_adjacency('edges')",
    ],
)
def test_reads_table_where_cte_is_out_of_scope(context, query):
    assert query_rows(context, query) == query_rows(context, "SELECT count(*) AS n FROM normalized_adjacency('edges')")


def test_error_cause_is_the_host_exception():
    # The host converts exceptions to text, so the cause is only observable on a direct call.
    exception = LookupError("the catalog is unavailable")

    def find_table(name):
        raise exception

    with pytest.raises(graphcluster.Error, match="the catalog is unavailable") as raised:
        ForeignCall("SELECT * FROM normalized_adjacency('edges')", {}, find_table, Reporter(False))
    assert raised.value.__cause__ is exception


def test_rejects_incompatible_datafusion_version(monkeypatch):
    monkeypatch.setattr(datafusion, "__version__", "54.0.0")
    with pytest.raises(graphcluster.Error, match="requires datafusion 55, but 54.0.0 is installed"):
        create_context()

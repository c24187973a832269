"""Runs segments.yaml each night in Airflow 3. Put both files and the pipeline's tables in the DAG directory."""

import datetime
from pathlib import Path

from airflow.sdk import dag, get_current_context, task
from airflow.sdk.exceptions import AirflowFailException

PIPELINE_PATH = Path(__file__).with_name("segments.yaml")


@dag(schedule="0 2 * * *", start_date=datetime.datetime(2026, 1, 1), catchup=False, params={"k": 4})
def customer_segments() -> None:
    # Retries are safe: the pipeline is idempotent, and skips a run that has already succeeded.
    @task(retries=2)
    def segment_customers() -> dict[str, object]:
        # Imported here, so that Airflow does not load libtorch each time it parses this file.
        import graphcluster

        context = get_current_context()
        try:
            return graphcluster.Session().run_pipeline(PIPELINE_PATH, context["params"], date=context.get("ds"))
        except (graphcluster.CheckFailed, graphcluster.InvalidPipeline) as error:
            # These errors are permanent, so fail without a retry.
            raise AirflowFailException(str(error)) from error

    segment_customers()


segments_dag = customer_segments()

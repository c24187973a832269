"""Fixtures for the system tests. `make test` sets GRAPHCLUSTER_BIN and GRAPHCLUSTER_WEED."""

import os

import pytest
from jobs import Job
from servers import SeaweedServer, serve_proxy

# Remove inherited cloud settings, so that clients connect only to the servers that the tests start.
for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "GRAPHCLUSTER_INSTANCE"))]:
    del os.environ[name]
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.fixture(scope="session")
def binary():
    return os.path.abspath(os.environ.get("GRAPHCLUSTER_BIN", "target/release/graphcluster"))


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    server = SeaweedServer(tmp_path_factory.mktemp("seaweed"))
    yield server
    server.stop()


@pytest.fixture
def job(binary, tmp_path):
    return Job(binary, tmp_path)


@pytest.fixture
def s3_directory(job, s3):
    """The URL of an empty S3 prefix. Adds the endpoint and credentials to `job.env`."""
    job.env.update(s3.env)
    return s3.generate_directory_url()


@pytest.fixture
def proxy(job, s3, s3_directory):
    """A fault-injecting proxy between `job` and S3."""
    with serve_proxy(s3.ports["s3.port"]) as server:
        job.env["AWS_ENDPOINT_URL"] = server.endpoint
        yield server

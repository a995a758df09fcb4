import shutil
import uuid

import pytest
from publishing.records import ONCE, copy_as_new_run
from publishing.servers import BUCKET, MlflowServer, S3Server
from support import only_run, run_runner


def kept_running(kind, folder):
    server = kind(folder)
    try:
        yield server
    finally:
        server.kill()
        shutil.rmtree(folder)


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    yield from kept_running(S3Server, tmp_path_factory.mktemp("s3"))


@pytest.fixture(scope="session")
def mlflow_server(tmp_path_factory):
    yield from kept_running(MlflowServer, tmp_path_factory.mktemp("mlflow"))


@pytest.fixture
def s3(s3_server):
    s3_server.start()
    return s3_server


@pytest.fixture
def server(mlflow_server):
    mlflow_server.start()
    return mlflow_server


@pytest.fixture
def unique():
    return uuid.uuid4().hex[:12]


@pytest.fixture
def prefix(unique):
    return f"s3://{BUCKET}/{unique}/"


@pytest.fixture(scope="session")
def sample_run(tmp_path_factory):
    cwd = tmp_path_factory.mktemp("sample")
    run_runner(*ONCE, "--", "true", cwd=cwd)
    return only_run(cwd)


@pytest.fixture
def new_run(sample_run, tmp_path):
    """Makes a finished run that is published nowhere."""
    return lambda place="outputs/run": copy_as_new_run(sample_run, tmp_path / place)

import duckdb
import pytest

import jc_pipeline
from jc_pipeline_tests.scan.judges import PEOPLE, Client, judge, write
from jc_pipeline_tests.stub_server import Stub


@pytest.fixture
def stub():
    with Stub(judge) as running:
        yield running


@pytest.fixture
def model(stub):
    return "--model", f"m={stub.url}"


@pytest.fixture
def people(tmp_path):
    return write(tmp_path / "people.csv", PEOPLE)


@pytest.fixture
def client():
    return Client()


@pytest.fixture
def scan(study, client):
    def run(source, *config, **settings):
        return list(jc_pipeline.scan(source, *config, **{"client": client, "study": study.root, **settings}))

    return run


@pytest.fixture
def sql(tmp_path):
    def run(query):
        with duckdb.connect(tmp_path / "study" / "results.duckdb", read_only=True) as connection:
            return connection.sql(query).fetchall()

    return run

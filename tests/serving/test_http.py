"""The HTTP API, against a server on a loopback port."""

import json
import socket

import numpy as np
import pytest

from clicktide import Scorer
from processes import start_server
from support import Job

pytestmark = pytest.mark.xdist_group("http")


@pytest.fixture(scope="module")
def model_directory(logs, tmp_path_factory):
    job = Job(tmp_path_factory.mktemp("served")).write_logs(*logs)
    job.run()
    return job.models


@pytest.fixture(scope="module")
def client(model_directory):
    with start_server(model_directory) as client:
        yield client


def test_predictions_and_rankings_equal_those_of_the_scorer(client, model_directory, logs):
    impressions, _ = logs
    rows = [row | {"bid": 2.5} for row in impressions.head(100).drop("site").to_dicts()]
    context = {"site": impressions["site"][0]}
    expected = Scorer(model_directory).predict(rows, context)

    _, response = client.request("/predict", {"rows": rows, "context": context})
    assert response == {"version": 1, "probabilities": expected.tolist()}

    _, response = client.request("/rank", {"candidates": rows, "context": context, "top": 3})
    expected_ranking = [(index, 2.5 * expected[index]) for index in np.argsort(-expected)[:3]]
    assert [(entry["index"], entry["score"]) for entry in response["ranking"]] == expected_ranking

    _, response = client.request("/rank", {"candidates": []})
    assert response["ranking"] == []


@pytest.mark.parametrize(
    ("path", "body", "expected_status", "expected_message"),
    [
        ("/predict", {}, 422, "rows"),
        ("/predict", {"rows": [], "contxt": {}}, 422, "contxt"),
        ("/predict", {"rows": [1]}, 422, "rows[0]"),
        ("/predict", {"rows": [{"price": "dear"}]}, 422, "rows[0]: price"),
        ("/predict", {"rows": [{"price": 10**400}]}, 422, "price"),
        ("/predict", {"rows": [{"site": "s"}], "context": {"tags": [["a"]]}}, 422, "context: tags"),
        ("/predict", {"rows": [{}] * 10_001}, 422, "10000"),
        ("/rank", {"candidates": [{"site": "s", "bid": 1}, {"site": "t"}]}, 422, "candidates[1]: bid is missing"),
        ("/rank", {"candidates": [], "top": 0}, 422, "top"),
        ("/predict", b'{"rows": [', 400, "JSON"),
        ("/predict", b'{"rows": [{"site": "\xff"}]}', 400, "JSON"),
        ("/predict", b'{"rows": [{"site": ' + b"[" * 100_000, 400, "JSON"),
        ("/predict", None, 405, "openapi"),
        ("/nothing", None, 404, "openapi"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_request_is_rejected_with_its_cause(client, path, body, expected_status, expected_message):
    status, response = client.request(path, body)
    assert status == expected_status
    assert expected_message in response["error"]


def test_oversized_body_is_rejected_before_it_is_sent(client):
    port = int(client.url.rpartition(":")[2])
    with socket.create_connection(("127.0.0.1", port), timeout=10) as connection:
        connection.sendall(b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99000000\r\n\r\n")
        assert connection.recv(99).startswith(b"HTTP/1.1 413")


def test_health_and_metrics_describe_the_server(client):
    client.request("/predict", {"rows": []})
    _, health = client.request("/health")
    assert health["status"] == "ok"
    _, metrics = client.request("/metrics")
    assert "clicktide_model_version 1.0" in metrics
    assert 'seconds_count{path="/predict",status="200"}' in metrics


def test_openapi_document_defines_exactly_the_schemas_that_it_references(client):
    _, document = client.request("/openapi.json")
    referenced_names = {part.partition('"')[0] for part in json.dumps(document).split("#/components/schemas/")[1:]}
    assert referenced_names == set(document["components"]["schemas"])
    assert "/rank" in document["paths"]

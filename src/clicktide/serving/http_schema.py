"""The request and response bodies of the HTTP API, and its OpenAPI document.

The names and the docstrings of the structs are published in that document.
"""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from clicktide import __version__
from clicktide.config.objectives import CLICK

MAX_BODY_BYTES = 4 << 20
MAX_ROWS = 10_000

_Rows = Annotated[list[dict[str, Any]], Meta(max_length=MAX_ROWS, description="Feature values, by column name")]
_Context = Annotated[dict[str, Any], Meta(description="Feature values that all rows share")]


class PredictRequest(Struct, forbid_unknown_fields=True):
    """The request body of `POST /predict`."""

    rows: _Rows
    context: _Context = {}
    objective: str = CLICK


class Prediction(Struct):
    """The response body of `POST /predict`, with one probability or expected amount for each row."""

    version: int
    probabilities: list[float]


class RankRequest(Struct, forbid_unknown_fields=True):
    """The request body of `POST /rank`. `top` limits the number of candidates in the response."""

    candidates: _Rows
    context: _Context = {}
    bid: Annotated[str | None, Meta(description="The key of each candidate's bid; null ranks by probability")] = "bid"
    top: Annotated[int, Meta(ge=1, le=MAX_ROWS)] = MAX_ROWS


class Ranked(Struct):
    """One ranked candidate: its index in the request, its click probability and its score."""

    index: int
    probability: float
    score: float


class RankReply(Struct):
    """The response body of `POST /rank`, with the candidates in descending order of score."""

    version: int
    ranking: list[Ranked]
    arm: Annotated[str | None, Meta(description="The user's arm, to be logged; null outside a test")]
    predictions: Annotated[
        dict[str, list[float]], Meta(description="The predictions of the blend's other objectives, in ranking order")
    ]


class Health(Struct):
    """The response body of `GET /health`."""

    status: Annotated[str, Meta(description="`ok`, or `stale` while there is a problem")]
    version: int
    age_seconds: float
    learned_until: str
    problem: str | None


class Refusal(Struct):
    """The response body of a request that failed with a 4xx status."""

    error: str


def build_openapi_document() -> dict[str, Any]:
    """Return the OpenAPI 3.1 document of the HTTP API.

    >>> list(build_openapi_document()["paths"])
    ['/predict', '/rank', '/health', '/metrics']
    """
    body_types = (PredictRequest, Prediction, RankRequest, RankReply, Health, Refusal)
    references, schemas = msgspec.json.schema_components(body_types, ref_template="#/components/schemas/{name}")
    references_by_type = dict(zip(body_types, references, strict=True))

    def describe_body(body_type: type[Struct], description: str) -> dict[str, Any]:
        return {"description": description, "content": {"application/json": {"schema": references_by_type[body_type]}}}

    def describe_post(summary: str, request_type: type[Struct], response_type: type[Struct]) -> dict[str, Any]:
        request_body = describe_body(request_type, "") | {"required": True}
        responses = {
            "200": describe_body(response_type, summary),
            "4XX": describe_body(Refusal, "Why the request is invalid"),
        }
        return {"post": {"summary": summary, "requestBody": request_body, "responses": responses}}

    return {
        "openapi": "3.1.0",
        "info": {"title": "clicktide", "version": __version__},
        "paths": {
            "/predict": describe_post("Click probabilities", PredictRequest, Prediction),
            "/rank": describe_post("Candidates by bid × the blend of predictions", RankRequest, RankReply),
            "/health": {"get": {"responses": {"200": describe_body(Health, "The model in use")}}},
            "/metrics": {"get": {"responses": {"200": {"description": "Prometheus metrics"}}}},
        },
        "components": {"schemas": schemas},
    }

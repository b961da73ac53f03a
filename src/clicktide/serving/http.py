"""The ASGI application that exposes a `Scorer` over HTTP. docs/serving.md lists its endpoints."""

import time
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import Any

import msgspec
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, Histogram, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from clicktide.config.objectives import CLICK
from clicktide.core.errors import ClicktideError
from clicktide.serving.http_schema import (
    MAX_BODY_BYTES,
    Health,
    Prediction,
    PredictRequest,
    Ranked,
    RankReply,
    RankRequest,
    Refusal,
    build_openapi_document,
)
from clicktide.serving.scorer import Scorer

_LATENCY_BUCKETS_SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.05, 0.25, 1)
_MAX_ERROR_LENGTH = 500


def create_app(scorer: Scorer) -> Starlette:
    """Return the application that serves the predictions, the health and the metrics of `scorer`.

    >>> [route.path for route in create_app(Scorer("models")).routes]
    ['/predict', '/rank', '/health', '/metrics', '/openapi.json']
    """
    metrics = CollectorRegistry()
    _register_model_gauges(scorer, metrics)
    latency = Histogram(
        "clicktide_request_seconds",
        "Request latency",
        ["path", "status"],
        registry=metrics,
        buckets=_LATENCY_BUCKETS_SECONDS,
    )
    routes = [
        _create_post_route("/predict", PredictRequest, partial(_handle_predict, scorer), latency),
        _create_post_route("/rank", RankRequest, partial(_handle_rank, scorer), latency),
        _create_get_route("/health", partial(_handle_health, scorer)),
        _create_get_route("/metrics", lambda: Response(generate_latest(metrics), media_type=CONTENT_TYPE_LATEST)),
        _create_get_route("/openapi.json", lambda: _create_json_response(build_openapi_document())),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: _handle_routing_error})


def _handle_predict(scorer: Scorer, request: PredictRequest) -> Prediction:
    probabilities, version = scorer.predict_with_version(request.rows, request.context, request.objective)
    return Prediction(version, probabilities.tolist())


def _handle_rank(scorer: Scorer, request: RankRequest) -> RankReply:
    ranking = scorer.rank(request.candidates, request.context, request.bid)
    indices = ranking.order[: request.top]
    probabilities = ranking.probabilities[indices].tolist()
    scores = ranking.scores[indices].tolist()
    ranked = list(map(Ranked, indices.tolist(), probabilities, scores, strict=True))
    predictions = {name: values[indices].tolist() for name, values in ranking.predictions.items() if name != CLICK}
    return RankReply(ranking.version, ranked, ranking.arm, predictions)


def _handle_health(scorer: Scorer) -> Response:
    """Always respond with 200. All hosts have the same model, so a load balancer would remove all of them at once."""
    metadata = scorer.summary
    problem = scorer.problem
    health = Health(
        status="stale" if problem else "ok",
        version=metadata.version,
        age_seconds=scorer.age,
        learned_until=metadata.learned_until,
        problem=problem,
    )
    return _create_json_response(health)


async def _handle_routing_error(_: Request, error: Any) -> Response:
    return _create_json_response(Refusal(f"{error.detail}. See /openapi.json."), error.status_code)


def _register_model_gauges(scorer: Scorer, metrics: CollectorRegistry) -> None:
    def add_gauge(name: str, description: str, get_value: Callable[[], float]) -> None:
        Gauge(f"clicktide_model_{name}", description, registry=metrics).set_function(get_value)

    add_gauge("version", "The number of the version in use", lambda: scorer.version)
    add_gauge("age_seconds", "The time since that version was published", lambda: scorer.age)
    add_gauge(
        "learned_until_seconds",
        "The event time up to which that version is trained",
        lambda: scorer.summary.learned_until_timestamp,
    )
    add_gauge("stale", "1 while newer versions are rejected, corrupt or unreachable", lambda: bool(scorer.problem))


def _create_get_route(path: str, create_response: Callable[[], Response]) -> Route:
    async def handle_get(_: Request) -> Response:
        return create_response()

    return Route(path, handle_get)


def _create_post_route[Body](
    path: str, body_type: type[Body], handle_body: Callable[[Body], object], latency: Histogram
) -> Route:
    decoder = msgspec.json.Decoder(body_type)

    # Scoring takes microseconds, so it runs on the event loop. A switch to another thread would take longer.
    async def handle_post(request: Request) -> Response:
        start_time = time.perf_counter()
        response = await _process_post(request, decoder, handle_body)
        latency.labels(path, response.status_code).observe(time.perf_counter() - start_time)
        return response

    return Route(path, handle_post, methods=["POST"])


async def _process_post[Body](
    request: Request, decoder: msgspec.json.Decoder[Body], handle_body: Callable[[Body], object]
) -> Response:
    try:
        body = await _read_body(request)
        if body is None:
            message = f"The request body exceeds the limit of {MAX_BODY_BYTES >> 20} MB."
            return _create_error_response(message, HTTPStatus.CONTENT_TOO_LARGE)
        return _create_json_response(handle_body(decoder.decode(body)))
    except (msgspec.ValidationError, ClicktideError) as error:
        return _create_error_response(str(error)[:_MAX_ERROR_LENGTH], HTTPStatus.UNPROCESSABLE_CONTENT)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, ClientDisconnect) as error:
        return _create_error_response(f"The request body is not valid JSON: {error}", HTTPStatus.BAD_REQUEST)


async def _read_body(request: Request) -> bytearray | None:
    """Return the body of `request`, or None as soon as it is known to exceed `MAX_BODY_BYTES`."""
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        return None
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            return None
    return body


def _create_error_response(message: str, status: HTTPStatus) -> Response:
    return _create_json_response(Refusal(message), status.value)


def _create_json_response(body: object, status_code: int = HTTPStatus.OK.value) -> Response:
    return Response(msgspec.json.encode(body), status_code, media_type="application/json")

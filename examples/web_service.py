"""Serve a JSON model over HTTP. The server needs only the runtime wheel and gunicorn.

    MODEL=calls gunicorn --preload --workers 2 --pythonpath examples web_service:application
    curl 127.0.0.1:8000 --data '{"source": "Call Zoë."}'

With `--preload`, gunicorn imports this file once and then forks its workers, which share the weights.
The service has no authentication, and a slow client holds a worker, so put a proxy such as nginx before it.
"""

import json
import os
from http import HTTPStatus
from typing import NamedTuple
from wsgiref.types import StartResponse, WSGIEnvironment

import drnn_jax as drnn

MOST_BYTES = 2000  # The time of a search grows with the length of its request.

# JAX does not survive a fork. Naming the engine refuses a model that needs JAX now, and not at the first request.
model = drnn.load(os.environ["MODEL"], engine="native")
if not isinstance(model, drnn.JsonParser):
    raise drnn.InputError("this model writes trees. Set MODEL to one that was trained on JSON.", os.environ["MODEL"])
model.warm_up()


class Response(NamedTuple):
    status: HTTPStatus
    content: dict[str, object]


def read_source(body: bytes) -> str:
    """Return the user's text from the body of a request."""
    try:
        record = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise drnn.InputError(f"the body is not JSON in UTF-8 ({error}).") from error
    if not isinstance(record, dict) or not isinstance(record.get("source"), str):
        raise drnn.InputError('the body has no text. Send an object such as {"source": "Call Ada."}.')
    return record["source"]


def respond(request: WSGIEnvironment) -> Response:
    if request["REQUEST_METHOD"] != "POST":
        return Response(HTTPStatus.METHOD_NOT_ALLOWED, {"error": "use POST."})
    body = request["wsgi.input"].read(MOST_BYTES + 1)  # A chunked body does not state its length.
    if len(body) > MOST_BYTES:
        return Response(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, {"error": f"the body has over {MOST_BYTES} bytes."})
    try:
        (answer,) = model.search([read_source(body)])
    except drnn.InputError as error:
        return Response(HTTPStatus.BAD_REQUEST, {"error": str(error)})
    # To abstain is no failure of the request. `errors` then says why there is no target.
    fields = ("target", "confidence", "abstained", "errors")
    return Response(HTTPStatus.OK, {field: getattr(answer, field) for field in fields})


def application(request: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
    status, content = respond(request)
    body = json.dumps(content).encode() + b"\n"
    headers = [
        ("Allow", "POST"),
        ("Content-Length", str(len(body))),
        ("Content-Type", "application/json"),
        ("X-Content-Type-Options", "nosniff"),  # The answer quotes the user, so no browser may take it for HTML.
    ]
    start_response(f"{status.value} {status.phrase}", headers)
    return [body]

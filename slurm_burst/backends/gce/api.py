"""One region of one project, through google-cloud-compute. Resources cross as the REST API's JSON."""

import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import Any, TypeVar

from google.api_core.exceptions import from_http_response
from google.api_core.timeout import ConstantTimeout
from google.auth.exceptions import RefreshError
from google.auth.transport.requests import AuthorizedSession
from google.protobuf.json_format import MessageToDict, ParseDict, ParseError

from slurm_burst.backends.gce import credentials
from slurm_burst.backends.gce.errors import has_status, refusals_of, translated
from slurm_burst.backends.gce.library import compute_v1
from slurm_burst.backends.gce.names import last_part
from slurm_burst.backends.types import Cause, CloudError, Location

Json = dict[str, Any]
T = TypeVar("T")
R = TypeVar("R")

CONNECT_TIMEOUT = 3
READ_TIMEOUT = 10
WRITE_TIMEOUT = 30
_WAIT_TIMEOUT = 130  # the server holds a wait for up to two minutes
_OPERATION_DEADLINE = 600
_CONNECTIONS = 10  # what a client's session keeps open


def epoch(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp.replace("Z", "+00:00")).timestamp()


def message(kind: str, body: Json, *, from_google: bool = False) -> Any:
    """The client's own type for this JSON. An unknown field is an error, unless Google itself sent it."""
    proto = getattr(compute_v1, kind)
    try:
        return proto.wrap(ParseDict(body, proto.pb()(), ignore_unknown_fields=from_google))
    except ParseError as error:
        raise CloudError(Cause.MISCONFIGURED, str(error).splitlines()[0]) from error


def as_json(proto: Any) -> Json:
    return MessageToDict(type(proto).pb(proto))


def concurrently(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    with ThreadPoolExecutor(_CONNECTIONS, thread_name_prefix="gce") as pool:
        return list(pool.map(function, items))


class Api:
    """The Compute Engine API for one region of one project. Threads can share it."""

    def __init__(self, location: Location) -> None:
        access = dict(location.access)
        self.project = access["project"]
        self.region = location.region
        self.endpoint = access.get("endpoint_url", "https://compute.googleapis.com").rstrip("/")
        self._credentials_file = access.get("credentials_file")
        self._lock = threading.Lock()
        self._credentials: Any = None
        self._clients: dict[str, Any] = {}

    def get(self, service: str, method: str = "get", **request: Any) -> Json:
        return self._call(service, method, request, READ_TIMEOUT, writes=False)

    def find(self, service: str, method: str = "get", **request: Any) -> Json | None:
        try:
            return self.get(service, method, **request)
        except CloudError as error:
            if has_status(error, 404):
                return None
            raise

    def start(self, service: str, method: str, **request: Any) -> Json:
        """Returns the operation. The client's own futures would poll the public endpoint, whatever ours."""
        return self._call(service, f"{method}_unary", request, WRITE_TIMEOUT, writes=True)

    def finish(self, operation: Json) -> Json:
        """Follow a regional operation until it is done, well or badly."""
        deadline = time.monotonic() + _OPERATION_DEADLINE
        request = {"region": self.region, "operation": operation["name"]}
        while operation["status"] != "DONE":
            asked_at = time.monotonic()
            if asked_at > deadline:
                raise CloudError(Cause.UNKNOWN, f"operation {operation['name']} is still running")
            try:
                operation = self._call("RegionOperations", "wait", request, _WAIT_TIMEOUT, writes=False)
            except CloudError as error:
                raise CloudError(Cause.UNKNOWN, str(error)) from error
            if operation["status"] != "DONE":
                time.sleep(max(0, asked_at + 0.5 - time.monotonic()))
        return operation

    def change(self, service: str, method: str, **request: Any) -> None:
        """Insert or delete a regional resource, to the end."""
        operation = self.finish(self.start(service, method, region=self.region, **request))
        if refusals := refusals_of([operation]):
            raise CloudError(refusals[0].cause, refusals[0].message, lacks=refusals[0].lacks)

    def list(self, collection: str, fields: str, filter: str | None = None) -> list[Json]:
        """Every page. The client takes no field mask, and its parser needs 20 times the CPU of this."""
        url = f"{self.endpoint}/compute/v1/projects/{self.project}/{collection}"
        query = {"fields": f"items({fields}),nextPageToken", "filter": filter, "prettyPrint": "false"}
        items: list[Json] = []
        while True:
            page = self.request("GET", url, params=query)
            items += page.get("items", ())
            if not (token := page.get("nextPageToken")):
                return items
            query["pageToken"] = token

    def request(self, method: str, url: str, **arguments: Any) -> Json:
        """A read that the client cannot make."""

        def send(session: Any) -> Json:
            response = session.request(method, url, timeout=(CONNECT_TIMEOUT, READ_TIMEOUT), **arguments)
            if not response.ok:
                raise from_http_response(response)  # type: ignore[no-untyped-call]
            return dict(response.json())

        return self._through("session", AuthorizedSession, send, writes=False)

    def operation(self, operation: Json) -> Json | None:
        """A zonal operation as it is now."""
        return self.find("ZoneOperations", zone=last_part(operation["zone"]), operation=operation["name"])

    def _call(self, service: str, method: str, request: Json, timeout: float, *, writes: bool) -> Json:
        def connect(identity: Any) -> Any:
            client = getattr(compute_v1, f"{service}Client")
            return client(credentials=identity, client_options={"api_endpoint": self.endpoint})

        def send(client: Any) -> Json:
            reply = getattr(client, method)(
                request={"project": self.project, **request},
                retry=None,
                timeout=ConstantTimeout((CONNECT_TIMEOUT, timeout)),  # type: ignore[no-untyped-call]
            )
            return as_json(reply)

        return self._through(service, connect, send, writes=writes)

    def _through(
        self, name: str, connect: Callable[[Any], Any], send: Callable[[Any], Json], *, writes: bool
    ) -> Json:
        try:
            with translated(writes=writes):
                with self._lock:
                    if name not in self._clients:
                        self._credentials = self._credentials or credentials.load(self._credentials_file)
                        self._clients[name] = connect(self._credentials)
                    client = self._clients[name]
                return send(client)
        except CloudError as error:
            # A key that was rotated on disk must work without a restart.
            if has_status(error, 401) or isinstance(error.__cause__, RefreshError):
                with self._lock:
                    self._credentials, self._clients = None, {}
            raise

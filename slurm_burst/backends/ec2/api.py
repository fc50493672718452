"""All calls to AWS, with shared clients, short timeouts, rate limits, paging and typed errors."""

import random
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import boto3
import botocore.session
from botocore.config import Config
from botocore.loaders import create_loader
from botocore.model import ServiceModel
from botocore.validate import ParamValidator
from tenacity import Retrying, retry_if_exception, stop_after_attempt

from slurm_burst.backends.ec2 import errors, rate_limits
from slurm_burst.backends.ec2.errors import ApiError
from slurm_burst.backends.rate_limiter import RateLimiter
from slurm_burst.backends.types import Cause, Location
from slurm_burst.backoff import doubled

Json = dict[str, Any]

# botocore's own retries would hide that an earlier try of a launch may have worked.
_CONFIG = Config(
    connect_timeout=3, read_timeout=20, max_pool_connections=100, retries={"total_max_attempts": 1}
)
# EC2's API model takes tens of megabytes, so all sessions share one loader.
_LOADER = create_loader()
_LONGEST_PACING = 15
_NOT_WORTH_REPEATING = {"ConnectTimeoutError", "EndpointConnectionError", "ReadTimeoutError", "Paced"}


def filters(values: Mapping[str, Sequence[str]]) -> list[Json]:
    return [{"Name": name, "Values": list(wanted)} for name, wanted in values.items()]


def tag_list(tags: Mapping[str, str]) -> list[Json]:
    return [{"Key": key, "Value": value} for key, value in sorted(tags.items())]


def tag_specifications(tags: Mapping[str, str], *resource_types: str) -> list[Json]:
    return [{"ResourceType": resource_type, "Tags": tag_list(tags)} for resource_type in resource_types]


def without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


def misfits(value: Json, shape: str) -> list[str]:
    """How a value departs from that structure of the EC2 API."""
    model = ServiceModel(_LOADER.load_service_model("ec2", "service-2"))
    report = ParamValidator().validate(value, model.shape_for(shape)).generate_report()
    return [line.partition(", must be one of")[0] for line in report.splitlines()]


def _keep_xml(response_dict: Json, customized_response_dict: Json, **_: Any) -> None:
    """botocore needs about a millisecond to parse each instance, so `instances.py` does that instead."""
    if response_dict["status_code"] == 200:
        customized_response_dict["Xml"] = response_dict["body"]
        response_dict["body"] = b"<Response/>"


def _is_passing(error: BaseException) -> bool:
    """Whether a quick second try may work. An endpoint that is down or silent has taken long enough."""
    if not isinstance(error, ApiError) or error.code in _NOT_WORTH_REPEATING:
        return False
    return error.refusal.cause in (Cause.THROTTLED, Cause.UNREACHABLE)


def _session(profile: str | None, file: str | None) -> botocore.session.Session:
    # A named profile wins over keys in the environment.
    session = botocore.session.Session(profile=profile or (file and "default"))
    session.register_component("data_loader", _LOADER)
    if file:
        try:
            Path(file).open().close()  # botocore passes over a file that it cannot read.
        except OSError as error:
            raise ApiError(Cause.MISCONFIGURED, "NoCredentialsError", str(error)) from error
        session.set_config_variable("credentials_file", file)
        session.set_config_variable("config_file", file)
    return session


class Api:
    """One AWS service in one region. Safe to share between threads."""

    def __init__(self, service: str, region: str, access: Mapping[str, str | None]) -> None:
        self.region = region
        self._service, self._access = service, access
        self._client: Any = None
        self._limiters: dict[str, RateLimiter] = {}
        self._lock = threading.Lock()

    @classmethod
    def ec2(cls, location: Location) -> "Api":
        return cls("ec2", location.region, dict(location.access))

    def beside(self, service: str, region: str, endpoint_url: str | None) -> "Api":
        """Another service, with the same credentials."""
        return Api(service, region, {**self._access, "endpoint_url": endpoint_url})

    def call(self, action: str, **parameters: Any) -> Json:
        """A read gets three tries. Anything else gets one, so that its outcome is known for what it is."""
        retrying = Retrying(
            retry=retry_if_exception(_is_passing),
            stop=stop_after_attempt(3 if rate_limits.reads_only(action) else 1),
            wait=lambda state: random.uniform(0, doubled(0.2, state.attempt_number - 1, longest=1)),
            reraise=True,
        )
        return retrying(self._try, action, parameters)

    def items(self, action: str, key: str, **parameters: Any) -> Iterator[Any]:
        """The list named `key`, over all pages."""
        while True:
            page = self.call(action, **parameters)
            yield from page.get(key, ())
            if not page.get("NextToken"):
                return
            parameters["NextToken"] = page["NextToken"]

    def _try(self, action: str, parameters: Json) -> Json:
        limiter = self._limiters.setdefault(action, rate_limits.for_requests(action))
        if not limiter.wait_for_one(_LONGEST_PACING):
            raise ApiError(Cause.THROTTLED, "Paced", f"more {action} calls are waiting than AWS allows")
        try:
            reply: Json = getattr(self._connected(), action)(**parameters)
        except errors.FAILURES as failure:
            error = errors.translate(failure, reads_only=rate_limits.reads_only(action))
            if error.refusal.lacks == "credentials":
                self._client = None  # A new session finds keys that were added or rotated since.
            raise error from failure
        return reply

    def _connected(self) -> Any:
        with self._lock:  # A session is not thread-safe; its clients are.
            client = self._client
            if client is None:
                core = _session(self._access.get("profile"), self._access.get("credentials_file"))
                session: Any = boto3.Session(botocore_session=core, region_name=self.region)
                endpoint_url = self._access.get("endpoint_url")
                client = session.client(self._service, endpoint_url=endpoint_url, config=_CONFIG)
                client.meta.events.register("before-parse.ec2.DescribeInstances", _keep_xml)
                self._client = client
            return client

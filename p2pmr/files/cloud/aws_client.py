"""Calls AWS, or a server that speaks its protocol, through boto3 with the user's own settings."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, TypeVar

from p2pmr.common.retries import retried
from p2pmr.errors import StoreError, needing

with needing("aws", "AWS or S3"):
    import boto3
    from botocore import exceptions
    from botocore.config import Config

T = TypeVar("T")
_CREATING = threading.Lock()  # a session is not safe for threads; its clients are
_THROTTLED = {
    *("Throttling", "ThrottlingException", "ThrottledException", "RequestThrottled", "KmsThrottled"),
    *("RequestThrottledException", "KMS.ThrottlingException", "ProvisionedThroughputExceededException"),
    *("LimitExceededException", "RequestLimitExceeded", "BandwidthLimitExceeded", "OverLimit"),
    *("SlowDown", "RequestTimeout", "RequestTimeoutException"),
}
_BROKEN = (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError)


class Refusal(StoreError):
    """The service answered with an error. Only its code is told, as its text may quote credentials."""

    def __init__(self, message: str, code: str, headers: dict[str, str]) -> None:
        super().__init__(message)
        self.code, self.headers = code, headers


@contextmanager
def unless(*codes: str) -> Iterator[None]:
    """Leave the block quietly on a refusal with one of these codes."""
    try:
        yield
    except Refusal as refusal:
        if refusal.code not in codes:
            raise


class _Unsent(Exception):
    """Stops a request once its URL is known."""


class Service:
    def __init__(self, name: str, title: str) -> None:
        """Make a client of the service `name`. Errors call it `title`."""
        self.title, self._has_answered = title, False
        settings = frozenset(item for item in os.environ.items() if item[0].startswith("AWS_"))
        try:
            with _CREATING:
                self.session, self.client = _session(settings), _client(name, settings)
        except exceptions.NoRegionError:
            raise StoreError(f"{title} needs a region: set AWS_DEFAULT_REGION, or use a profile") from None
        except (exceptions.BotoCoreError, ValueError) as error:
            raise self._explained(error) from None

    def call(self, operation: str, **arguments: Any) -> Any:
        return self.guarded(lambda: getattr(self.client, operation)(**arguments))

    def url_of(self, operation: str, region: str, **arguments: Any) -> str:
        """Return where a call in `region` would go, by all of the user's settings. Nothing is sent."""

        def stop(params: dict[str, Any], **_: Any) -> None:
            raise _Unsent(params["url"])

        with _CREATING:
            client = self.session.client(self.client.meta.service_model.service_name, region_name=region)
        client.meta.events.register_last("before-call", stop)
        try:
            self.guarded(lambda: getattr(client, operation)(**arguments))
        except _Unsent as unsent:
            return str(unsent)
        raise AssertionError("the request was sent")

    def guarded(self, call: Callable[[], T]) -> T:
        """Run `call`, and raise its failure as a StoreError that holds no secret.

        Throttling and outages that outlast boto3's own retries are waited out, so `call` may be repeated.
        """
        try:
            result = retried(call, self._is_transient)
        except (exceptions.BotoCoreError, exceptions.ClientError) as error:
            raise self._explained(error) from None
        self._has_answered = True
        return result

    def _is_transient(self, error: Exception) -> bool:
        if isinstance(error, exceptions.ClientError):
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            return status in (429, 500, 502, 503, 504) or _code(error) in _THROTTLED
        return self._has_answered and isinstance(error, _BROKEN)  # a wrong address is reported at once

    def _explained(self, error: Any) -> StoreError:
        if isinstance(error, exceptions.ClientError):
            headers = error.response.get("ResponseMetadata", {}).get("HTTPHeaders", {})
            return Refusal(f"{self.title}: {error.operation_name} gave {_code(error)}", _code(error), headers)
        if isinstance(error, exceptions.NoCredentialsError):
            why = "no credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
        elif isinstance(error, _BROKEN):
            why = f"no answer from {self.client.meta.endpoint_url.rpartition('@')[2]}"
        else:
            why = f"check the AWS settings ({type(error).__name__})"
        return StoreError(f"cannot use {self.title}: {why}")


def _code(error: Any) -> str:
    return str(error.response.get("Error", {}).get("Code", "an error"))


@lru_cache(1)
def _session(settings: object) -> Any:
    return boto3.Session()


@lru_cache(3)
def _client(name: str, settings: object) -> Any:
    return _session(settings).client(name, config=Config(max_pool_connections=128))

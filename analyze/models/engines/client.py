"""JSON over HTTP, to one server and nowhere else."""

import functools
import http.client
import json
import os
from collections.abc import Callable
from contextlib import closing
from typing import Any, ParamSpec, TypeVar
from urllib.parse import urlsplit

from analyze.errors import RanklensError
from reports.locale import tr

P = ParamSpec("P")
T = TypeVar("T")

KEY_VARIABLE = "RANKLENS_API_KEY"
# A list of models comes at once. An answer may have to wait for the model to be loaded.
GET_SECONDS, POST_SECONDS = 20, 180
_MAX_REPLY_BYTES = 64_000_000


class RefusedError(RanklensError):
    """The server answered with an error. `status` is its HTTP status, and `reason` its text."""

    def __init__(self, url: str, status: int, reason: str) -> None:
        super().__init__(
            tr("{url} answered with HTTP {status}: {reason}", url=url, status=status, reason=reason)
        )
        self.status, self.reason = status, reason


class Client:
    """Requests contain training text. `http.client` follows no redirect and uses no proxy.

    Args:
        url: The server's address. It may end in /v1, as OpenAI's clients want it.
        key: The bearer token. By default it is read from the environment.
    """

    def __init__(self, url: str, key: str | None = None) -> None:
        # The URL is not shown in these errors, since it may hold a secret.
        try:
            parts = urlsplit(url)
            self._address = parts.hostname or "", parts.port
        except ValueError as error:
            raise RanklensError(tr("the server's URL has an invalid host or port")) from error
        if not parts.hostname:
            raise RanklensError(tr("the server's URL has an invalid host or port"))
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise RanklensError(
                tr(
                    "give the server's URL without a user name, a password or a query. A key is "
                    "read from {variable}",
                    variable=KEY_VARIABLE,
                )
            )
        self._key = key or os.environ.get(KEY_VARIABLE, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise RanklensError(
                tr("{variable} has characters that a key cannot have", variable=KEY_VARIABLE)
            )
        self._is_secure = parts.scheme == "https"
        self._root = parts.path.rstrip("/").removesuffix("/chat/completions").removesuffix("/v1")
        self.url = f"{parts.scheme}://{parts.netloc}{self._root}"

    def request(self, path: str, body: dict[str, Any] | None = None) -> Any:
        """GET `path`, or POST `body` to it, and return the reply's JSON."""
        url = self.url + path
        status, text = self._exchange(path, body)
        if 300 <= status < 400:
            raise RanklensError(
                tr(
                    "{url} redirects to another address. The probes contain training text, so "
                    "redirects are not followed: give the final URL",
                    url=url,
                )
            )
        if status in (401, 403):
            raise RanklensError(
                tr(
                    "{url} refused the request (HTTP {status}). Set {variable} to the server's key",
                    url=url,
                    status=status,
                    variable=KEY_VARIABLE,
                )
            )
        if status != 200:
            # Some servers repeat the request's headers in an error.
            reason = text.replace(self._key, "***") if self._key else text
            raise RefusedError(url, status, " ".join(reason.split())[:300])
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            raise RanklensError(tr("the reply of {url} is not JSON", url=url)) from error

    def _exchange(self, path: str, body: dict[str, Any] | None) -> tuple[int, str]:
        url, seconds = self.url + path, GET_SECONDS if body is None else POST_SECONDS
        kind = http.client.HTTPSConnection if self._is_secure else http.client.HTTPConnection
        headers = {"Content-Type": "application/json"}
        if self._key:
            headers["Authorization"] = f"Bearer {self._key}"
        try:
            with closing(kind(*self._address, timeout=seconds)) as connection:
                method, payload = ("GET", None) if body is None else ("POST", json.dumps(body))
                connection.request(method, self._root + path, payload, headers)
                response = connection.getresponse()
                return response.status, response.read(_MAX_REPLY_BYTES).decode(errors="replace")
        except TimeoutError as error:
            raise RanklensError(
                tr("{url} did not answer within {seconds} seconds", url=url, seconds=seconds)
            ) from error
        except (OSError, UnicodeError, http.client.HTTPException) as error:
            cause = getattr(error, "strerror", None) or type(error).__name__
            raise RanklensError(tr("cannot reach {url}: {cause}", url=url, cause=cause)) from error


def reads_reply(function: Callable[P, T]) -> Callable[P, T]:
    """Decorate a function that takes a reply apart, so that a malformed one gives a clear error."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **options: P.kwargs) -> T:
        try:
            return function(*args, **options)
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
            field = f" ({error})" if isinstance(error, KeyError) else ""
            raise RanklensError(
                tr(
                    "the server's reply lacks a field, or has one of the wrong type{field}. Check "
                    "that the URL is that of an inference server, and that the server is recent",
                    field=field,
                )
            ) from error

    return wrapper


def chat_request(arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `apply_chat_template`, as the fields of an OpenAI-style request."""
    others = dict(arguments)
    request = {"messages": others.pop("conversation"), "tools": others.pop("tools", None)}
    return {
        key: value for key, value in (request | {"chat_template_kwargs": others}).items() if value
    }


def token_ids(values: Any) -> list[int]:
    """A reply's list of token ids."""
    if not all(isinstance(value, int) and 0 <= value < 2**31 for value in values):
        raise TypeError
    return list(values)

"""Fetching a task's image, from the origins that the user named and no others."""

from __future__ import annotations

import base64
import json
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import NamedTuple
from urllib.parse import quote, urlencode, urljoin, urlsplit
from urllib.request import DataHandler, Request

from ...errors import InputError, one_line
from ..limits import MEGA, Limits

KEY_VARIABLE = "LABEL_STUDIO_API_KEY"
_MAX_REDIRECTS = 5
_PORTS = {"http": 80, "https": 443}
_CLOUD_STORAGE = ("s3://", "gs://", "azure-blob://")
_URL_PUNCTUATION = "%/:=&?~+!$,;'@()*[]"


class Origin(NamedTuple):
    scheme: str
    host: str
    port: int

    @classmethod
    def of(cls, url: str) -> Origin:
        try:
            parts = urlsplit(url)
            if parts.scheme in _PORTS and parts.hostname:
                return cls(parts.scheme, parts.hostname, parts.port or _PORTS[parts.scheme])
        except ValueError:
            pass
        raise InputError(f"{url!r:.80} is not a web address; it must look like http://localhost:8080")

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}" + ("" if self.port == _PORTS[self.scheme] else f":{self.port}")


class _KeyRefusedError(InputError):
    def __init__(self) -> None:
        super().__init__(
            f"Label Studio refused access to the image; set {KEY_VARIABLE} to a token from its Account & Settings page"
        )


class ImageFetcher:
    """Checks the origin of every request, including each redirect. The API key goes only to Label Studio.

    It connects to the very host and port that it checked, and through no proxy.

    Args:
        address: Label Studio's, with its path if it is served under one.
        api_key: A personal access token or a legacy token.
        origins: Others that images may come from.
    """

    def __init__(
        self, limits: Limits, address: str | None = None, api_key: str | None = None, origins: Iterable[str] = ()
    ) -> None:
        self._limits, self._api_key = limits, (api_key or "").strip()
        if not (self._api_key.isascii() and self._api_key.isprintable()):
            raise InputError(f"{KEY_VARIABLE} has characters that no token has; copy it from Label Studio again")
        self._label_studio = None if address is None else Origin.of(address)
        self._address = None if address is None else address.rstrip("/") + "/"
        self._origins = {self._label_studio, *map(_whole_origin, origins)}
        self._access_token: str | None = None

    def fetch(self, url: str, task_id: int | None = None) -> bytes:
        """The file at a task's URL, which may be relative to Label Studio, in its cloud storage, or a data URL."""
        try:
            if url.startswith("data:"):
                return DataHandler().data_open(Request(url)).read()
            if url.startswith(_CLOUD_STORAGE):  # Label Studio sends the file, or redirects to a signed address.
                url = f"tasks/{task_id}/resolve/?" + urlencode({"fileuri": base64.urlsafe_b64encode(url.encode())})
            if self._address is None and not urlsplit(url).scheme:
                raise InputError(
                    f"Label Studio holds this image; start the server with --label-studio URL and set {KEY_VARIABLE}"
                )
            url = urljoin(self._address or "", url)
            try:
                return self._get(url)
            except _KeyRefusedError:
                if self._access_token is None:
                    raise
                self._access_token = None  # It lasts only minutes.
                return self._get(url)
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"the image's address cannot be read ({one_line(error)}); correct the task") from error

    def _get(self, url: str) -> bytes:
        for _ in range(_MAX_REDIRECTS + 1):
            origin = Origin.of(url)
            if origin not in self._origins:
                raise InputError(
                    f"the image is at {origin}, which this server may not fetch from; "
                    f"to allow it, start the server with --image-origin {origin}"
                )
            is_label_studio = origin == self._label_studio
            with self._request(url, self._credentials() if is_label_studio else {}) as response:
                if response.status == 200:
                    return self._read(response)
                if is_label_studio and response.status in (401, 403):
                    raise _KeyRefusedError
                if response.status not in (301, 302, 303, 307, 308):
                    raise InputError(f"{origin} answered {response.status} for the image; check the task's address")
                url = urljoin(url, response.headers.get("Location", ""))
        raise InputError(f"the image's address redirects more than {_MAX_REDIRECTS} times; check the task's address")

    def _credentials(self) -> dict[str, str]:
        """A legacy token is sent as it is. A personal access token is a JWT, to be traded for a short-lived one."""
        if self._api_key.count(".") != 2:
            return {"Authorization": f"Token {self._api_key}"} if self._api_key else {}
        token = self._access_token
        if token is None:
            url, body = f"{self._address}api/token/refresh/", json.dumps({"refresh": self._api_key})
            with self._request(url, {"Content-Type": "application/json"}, body) as response:
                if response.status in (400, 401, 403):
                    raise _KeyRefusedError
                answer = self._read(response)
            try:
                token = self._access_token = json.loads(answer)["access"]
            except (ValueError, LookupError, TypeError):
                raise InputError(
                    f"{url} answered {response.status} with no token; give --label-studio the address of Label "
                    "Studio's front page, such as http://localhost:8080"
                ) from None
        return {"Authorization": f"Bearer {token}"}

    @contextmanager
    def _request(self, url: str, headers: dict[str, str], body: str | None = None) -> Iterator[HTTPResponse]:
        origin, parts = Origin.of(url), urlsplit(url)
        target = quote((parts.path or "/") + (parts.query and f"?{parts.query}"), _URL_PUNCTUATION)
        connect = HTTPSConnection if origin.scheme == "https" else HTTPConnection
        try:
            with closing(connect(origin.host, origin.port, timeout=self._limits.max_transfer_seconds)) as connection:
                connection.request(
                    "GET" if body is None else "POST", target, body, {"User-Agent": "tightbox"} | headers
                )
                with connection.getresponse() as response:
                    yield response
        except (OSError, HTTPException) as error:
            raise InputError(f"cannot fetch from {origin} ({one_line(error)}); check that it is up") from error

    def _read(self, response: HTTPResponse) -> bytes:
        limits, body = self._limits, bytearray()
        deadline = time.monotonic() + limits.max_transfer_seconds
        while chunk := response.read1(2**20):
            body += chunk
            if len(body) > limits.max_body_bytes:
                raise InputError(
                    f"the image is over the limit of {limits.max_body_bytes / MEGA:g} MB; "
                    "start the server with a larger --max-body"
                )
            if time.monotonic() > deadline:
                raise TimeoutError("timed out")
        return bytes(body)


def _whole_origin(url: str) -> Origin:
    """A user who adds a path expects it to limit what is fetched, and it would not."""
    origin = Origin.of(url)
    if urlsplit(url).path.strip("/"):
        raise InputError(f"--image-origin allows a whole site, so it takes no path; give {origin}")
    return origin

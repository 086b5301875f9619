"""Requests to the API server. Answers stay JSON, as the library's models are slow to build."""

import asyncio
import json
import os
import time
from collections.abc import AsyncGenerator
from pathlib import Path
from typing import Any, Self

import aiohttp
import msgspec
import structlog
from kubernetes_asyncio import client, config
from yaml import YAMLError

from allotd.daemon.clients.kubernetes.pods import Pod

log = structlog.get_logger()

NO_ANSWER = (aiohttp.ClientError, TimeoutError)

_TIMEOUT = aiohttp.ClientTimeout(total=30, sock_connect=5)
_LONGEST_PAUSE_SECONDS = 60
_RELOAD_SECONDS = 1


class Refused(Exception):
    """The API server answered with an error."""

    def __init__(self, status: int, message: str, retry_after: float = 0) -> None:
        super().__init__(message[:1000])
        self.status, self.retry_after = status, retry_after

    @property
    def is_throttling(self) -> bool:
        return self.status == 429 and "disruption budget" not in str(self)


class Api:
    """A watch that says nothing for `silence` seconds is taken for broken."""

    def __init__(self, kubeconfig: Path | None, context: str | None, silence: int) -> None:
        self._kubeconfig, self._context, self._silence = kubeconfig, context, silence
        self._settings = client.Configuration()
        self._clients: list[client.ApiClient] = []
        self._certificates: list[bytes] | None = None
        self._reload_at = 0.0

    async def __aenter__(self) -> Self:
        while not await self._load():  # noqa: ASYNC110
            await asyncio.sleep(_RELOAD_SECONDS)
        return self

    async def __aexit__(self, *_: object) -> None:
        for each in self._clients:
            await each.close()

    @property
    def host(self) -> str:
        return str(self._settings.host)

    async def request(self, method: str, path: str, body: object = None, **query: object) -> bytes:
        async with await self._open(method, path, body, query, _TIMEOUT) as response:
            return await response.read()

    async def insist(
        self, method: str, path: str, body: object = None, patience: float = 2, **query: object
    ) -> bytes:
        """It asks until it has an answer, and waits as long as it is told to. A server's own error
        stands after `patience` seconds.
        """
        pause = 0.25
        while True:
            try:
                return await self.request(method, path, body, **query)
            except Refused as error:
                if not error.is_throttling:
                    patience -= max(pause, error.retry_after)
                    if patience < 0 or (error.status < 500 and error.status != 401):
                        raise
                await asyncio.sleep(max(pause, error.retry_after))
            except NO_ANSWER:
                await asyncio.sleep(pause)
            pause = min(2 * pause, 2)

    async def watch(self, path: str, version: str) -> AsyncGenerator[tuple[str, Any]]:
        """Each change's type and object. The server is asked to end each watch before it would
        count as silent, and it is then resumed.

        The library's own watch is not used, as each loads the system's certificates anew.
        """
        timeout = aiohttp.ClientTimeout(sock_connect=5, sock_read=self._silence)
        query = {"watch": "true", "allowWatchBookmarks": "true"}
        query["timeoutSeconds"] = str(self._silence * 3 // 4)
        while True:
            query["resourceVersion"] = version
            async with await self._open("GET", path, None, query, timeout) as response:
                while line := await response.content.readline():
                    try:
                        change = msgspec.json.decode(line)
                    except msgspec.DecodeError:
                        raise aiohttp.ClientPayloadError("the watch was cut off") from None
                    found = change["object"]
                    if change["type"] == "ERROR":
                        raise Refused(found.get("code", 500), found.get("message", ""))
                    version = found["metadata"]["resourceVersion"]
                    yield change["type"], found

    async def _load(self) -> bool:
        """In the order that Kubernetes' own programs look. Only a file that has never worked is
        fatal: a plugin can fail once, and a file can be caught half written.
        """
        is_in_pod = "KUBERNETES_SERVICE_HOST" in os.environ
        try:
            if is_in_pod and not (self._kubeconfig or os.environ.get("KUBECONFIG")):
                config.load_incluster_config(client_configuration=self._settings)
            else:
                file = str(self._kubeconfig) if self._kubeconfig else None
                await config.load_kube_config(file, self._context, self._settings, False)
            await self._connect()
        except (config.ConfigException, YAMLError, OSError) as error:
            if not (self._clients or str(error).startswith("exec: process returned")):
                raise config.ConfigException(str(error)) from None
            log.warning("can't get credentials for now", cause=describe(error))
            return False
        return True

    async def _connect(self) -> None:
        """A client keeps the certificates that it was made with. The last one may still be busy."""
        files = self._settings.cert_file, self._settings.key_file, self._settings.ssl_ca_cert
        found = [Path(file).read_bytes() for file in files if file]  # noqa: ASYNC240
        if found != self._certificates:
            self._clients.append(client.ApiClient(self._settings))
            self._certificates = found
            if len(self._clients) > 2:
                await self._clients.pop(0).close()

    async def _reload(self) -> None:
        if time.monotonic() > self._reload_at:
            self._reload_at = time.monotonic() + _RELOAD_SECONDS
            await self._load()

    async def _open(
        self, method: str, path: str, body: object, query: Any, timeout: aiohttp.ClientTimeout
    ) -> aiohttp.ClientResponse:
        # Only Kubernetes' own kinds take a strategic patch.
        is_built_in = path.startswith(("/api/", "/apis/resource.k8s.io/"))
        patch = "strategic-merge-patch+json" if is_built_in else "merge-patch+json"
        kind = patch if method == "PATCH" else "json"
        api: Any = self._clients[-1]
        try:
            response: aiohttp.ClientResponse = await api.call_api(
                path,
                method,
                query_params=[*query.items()],
                header_params={"Content-Type": f"application/{kind}", "Accept": "application/json"},
                body=body,
                auth_settings=["BearerToken"],
                _preload_content=False,
                _request_timeout=timeout,
            )
        except (aiohttp.ClientSSLError, aiohttp.ClientOSError, aiohttp.ServerDisconnectedError):
            await self._reload()  # So a handshake ends, when a certificate is no longer good.
            raise
        if response.status < 300:
            return response
        answer = await response.read()
        if response.status == 401:
            await self._reload()
        try:
            message = str(json.loads(answer)["message"])
        except (ValueError, KeyError, TypeError):
            message = f"{response.status} {response.reason}"
        told = response.headers.get("Retry-After", "")
        pause = min(int(told), _LONGEST_PAUSE_SECONDS) if told.isdecimal() else 0
        raise Refused(response.status, message, pause)


def describe(error: Exception) -> str:
    return str(error) or type(error).__name__


def pod_path(pod: Pod, *below: str) -> str:
    return "/".join(("/api/v1/namespaces", pod.namespace, "pods", pod.name, *below))

"""Requests to the API server. Answers stay JSON, as the library's models are slow to build."""

import json
import os
from collections.abc import AsyncGenerator
from pathlib import Path
from typing import Any, Self

import aiohttp
from kubernetes_asyncio import client, config, watch
from kubernetes_asyncio.client.exceptions import ApiException

from allotd.daemon.clients.kubernetes.pods import Pod

NO_ANSWER = (aiohttp.ClientError, TimeoutError)

_TIMEOUT = aiohttp.ClientTimeout(total=30, sock_connect=5)
_WATCH_SECONDS = 300
_WATCH_TIMEOUT = aiohttp.ClientTimeout(sock_connect=5, sock_read=_WATCH_SECONDS + 30)


class Refused(Exception):
    """The API server answered with an error."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message[:1000])
        self.status = status


class Api:
    def __init__(self, kubeconfig: Path | None, context: str | None) -> None:
        self._kubeconfig, self._context = kubeconfig, context
        self._settings = client.Configuration()

    async def __aenter__(self) -> Self:
        await self._load()
        self._client = client.ApiClient(self._settings)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._client.close()

    @property
    def host(self) -> str:
        return str(self._settings.host)

    async def request(self, method: str, path: str, body: object = None, **query: object) -> bytes:
        async with await self._open(method, path, body, query, _TIMEOUT) as response:
            return await response.read()

    async def watch(self, path: str, version: str) -> AsyncGenerator[tuple[str, Any]]:
        """Each change's type and object. It resumes a watch that the server ends in good order."""

        async def resume(resource_version: str, **_: object) -> aiohttp.ClientResponse:
            query = {"watch": "true", "allowWatchBookmarks": "true"}
            query |= {"resourceVersion": resource_version, "timeoutSeconds": str(_WATCH_SECONDS)}
            return await self._open("GET", path, None, query, _WATCH_TIMEOUT)

        try:
            async with watch.Watch().stream(resume, resource_version=version) as changes:
                async for change in changes:
                    if isinstance(change, str):
                        raise aiohttp.ClientPayloadError("the watch was cut off")
                    yield change["type"], change["raw_object"]
        except ApiException as error:
            raise Refused(error.status or 500, str(error.reason)) from None

    async def _load(self) -> None:
        """In the order that Kubernetes' own programs look."""
        is_in_pod = "KUBERNETES_SERVICE_HOST" in os.environ
        if is_in_pod and not (self._kubeconfig or os.environ.get("KUBECONFIG")):
            config.load_incluster_config(client_configuration=self._settings)
        else:
            file = str(self._kubeconfig) if self._kubeconfig else None
            await config.load_kube_config(file, self._context, self._settings, persist_config=False)

    async def _open(
        self, method: str, path: str, body: object, query: Any, timeout: aiohttp.ClientTimeout
    ) -> aiohttp.ClientResponse:
        kind = "strategic-merge-patch+json" if method == "PATCH" else "json"
        api: Any = self._client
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
        if response.status < 300:
            return response
        answer = await response.read()
        if response.status == 401:
            await self._load()  # A credential plugin's token has expired, so get another.
        try:
            message = str(json.loads(answer)["message"])
        except (ValueError, KeyError, TypeError):
            message = f"{response.status} {response.reason}"
        raise Refused(response.status, message)


def describe(error: Exception) -> str:
    return str(error) or type(error).__name__


def pod_path(pod: Pod, *below: str) -> str:
    return "/".join(("/api/v1/namespaces", pod.namespace, "pods", pod.name, *below))

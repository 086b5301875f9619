"""`allotd kubernetes`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from allotd.api.auth.callers import Caller
from allotd.api.client import route
from allotd.daemon.clients.cli.errors import Failure
from allotd.daemon.clients.cli.options.connection import LOCAL, Connection
from allotd.daemon.common.logs import LogFormat, LogLevel, configure_logs
from allotd.daemon.common.signals import until_signalled
from allotd.events.errors import Refusal
from allotd.events.pods import DEFAULT_CLUSTER


async def kubernetes(
    *,
    kubeconfig: Path | None = None,
    context: str | None = None,
    scheduler_name: str = "allotd",
    cluster: str | None = None,
    lease_namespace: str = "kube-system",
    lease_seconds: Annotated[int, Parameter(validator=validators.Number(gte=1))] = 15,
    lease_name: str | None = None,
    probes: str | None = None,
    log_level: LogLevel = "info",
    log_format: LogFormat = "auto",
    connection: Connection = LOCAL,
) -> None:
    """Schedule the pods of a Kubernetes cluster that ask for allotd.

    Parameters
    ----------
    kubeconfig
        By default KUBECONFIG, the service account of the pod that it runs in, or ~/.kube/config.
    context
        The kubeconfig's context, if not its current one.
    scheduler_name
        The `schedulerName` of its pods.
    cluster
        What the daemon calls this cluster. By default the token's, or `kubernetes`.
    lease_namespace
        Where the Lease is that picks one bridge of several.
    lease_seconds
        How long a standby waits for a silent leader. A watch may be silent for four times as long.
    lease_name
        By default the scheduler's name.
    probes
        An address, such as 0.0.0.0:7481, at which to serve /healthz and /readyz.
    log_level
        The least that is worth a line.
    log_format
        `auto` is text on a terminal, and JSON elsewhere.
    """
    if not (find_spec("kubernetes_asyncio") and find_spec("cel")):
        hint = "Install it, or run: pip install kubernetes-asyncio common-expression-language"
        raise Failure("this needs the extra `kubernetes`", hint)
    from kubernetes_asyncio.config import ConfigException

    from allotd.daemon.clients.kubernetes.api import Api
    from allotd.daemon.clients.kubernetes.bridge import serve
    from allotd.daemon.clients.kubernetes.lease import Lease

    if kubeconfig and not kubeconfig.is_file():  # noqa: ASYNC240
        raise Failure(f"there is no file {kubeconfig}")
    configure_logs(log_level, log_format)
    silence = min(4 * lease_seconds, 60)
    try:
        async with (
            connection.open() as client,
            Api(kubeconfig, context, silence) as api,
            # A renewal must not wait for a connection behind a new leader's lists and watches.
            Api(kubeconfig, context, silence) as leases,
        ):
            name = _cluster_for(await client.get(Caller, route("whoami")), cluster)
            lease = Lease(leases, lease_namespace, lease_name or scheduler_name, lease_seconds)
            await until_signalled(serve(api, client, lease, scheduler_name, name, probes))
    except* ConfigException as errors:
        problem = f"can't use the kubeconfig: {_first(errors)}"
        raise Failure(problem, "Name a file that `kubectl` can use, with --kubeconfig.") from None
    except* Refusal as errors:
        raise _first(errors) from None


def _cluster_for(caller: Caller, asked: str | None) -> str:
    if caller.role not in ("bridge", "admin"):
        hint = "Make one with `allotd token --role bridge`."
        raise Failure(f"the token {caller.name} has the role {caller.role}, not bridge", hint)
    if caller.cluster and asked not in (None, caller.cluster):
        raise Failure(f"the token {caller.name} is for the cluster {caller.cluster}, not {asked}")
    return asked or caller.cluster or DEFAULT_CLUSTER


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error

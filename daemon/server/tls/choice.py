"""Whether a daemon serves under the cluster's own authority. No start changes that by surprise."""

from contextlib import suppress
from pathlib import Path

from allotd.daemon.common.addresses import is_loopback
from allotd.daemon.common.local import LISTEN_FILE, URL_FILE
from allotd.daemon.server.settings import Settings
from allotd.daemon.server.tls.authority import CERTIFICATE_FILE, KEY_FILE
from allotd.events.errors import Invalid

_EXPOSED_FILE = "exposed"
"""It says how other machines were last served, unless that was under the cluster's authority."""

_PLAIN, _CERTIFICATE = "plain HTTP", "a certificate from --tls-cert"


def wants_authority(settings: Settings, *, is_new: bool, shares_one: bool) -> bool:
    """`is_new` says that the log is empty, and `shares_one` that its database has an authority.

    Call it before the files of the last start are written over.
    """
    folder, exposed = settings.data, settings.data / _EXPOSED_FILE
    has_one, had_one = (folder / KEY_FILE).exists(), (folder / CERTIFICATE_FILE).exists()
    if not (has_one or had_one or exposed.exists()) and (last := _last_exposure(folder)):
        exposed.write_text(last)
    if is_loopback(settings.listen):
        return False
    if settings.plain_http or settings.tls_cert:
        exposed.write_text(_PLAIN if settings.plain_http else _CERTIFICATE)
        return False
    if settings.tls:
        return True
    if exposed.exists():
        last = exposed.read_text()
        keep = "--tls-cert" if last == _CERTIFICATE else "--plain-http"
        raise Invalid(
            f"this cluster has served other machines with {last}, and TLS under its own authority "
            f"would cut its agents off. Give {keep} to go on as before, or --tls to switch"
        )
    only_on_loopback = (folder / LISTEN_FILE).exists() and not had_one
    if not (is_new or has_one or shares_one or only_on_loopback):
        raise Invalid(
            f"{folder} does not show how this cluster's agents reach it, and a new authority would "
            f"cut them off. Put its {KEY_FILE} there, or give --plain-http or --tls-cert if it "
            "served with those, or --tls for a new authority"
        )
    return True


def note_switch(folder: Path) -> None:
    """The daemon has its authority, so later starts need not be told."""
    (folder / _EXPOSED_FILE).unlink(missing_ok=True)


def _last_exposure(folder: Path) -> str | None:
    with suppress(FileNotFoundError):
        if not is_loopback((folder / LISTEN_FILE).read_text().strip()):
            return _CERTIFICATE if (folder / URL_FILE).read_text().startswith("https") else _PLAIN
    return None

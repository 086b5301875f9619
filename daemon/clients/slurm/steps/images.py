"""Pyxis' options, as a container for each task of a step."""

import os
import re

from allotd.daemon.clients.slurm.messages import Failure, unsupported
from allotd.daemon.clients.slurm.steps import claims
from allotd.events.commands import Mount
from allotd.events.slurm.options import Options
from allotd.projections.views.streams import StepImage


def image_for(options: Options) -> StepImage | None:
    image, name = options.values.get("container-image"), options.values.get("container-name")
    if name:
        image = claims.image_named(name.split(":")[0], image, os.environ.get(claims.FILE_VARIABLE))
    if not image:
        if stray := [each for each in options.values if each.startswith("container-")]:
            raise Failure(f"--{stray[0]} needs a --container-image")
        return None
    mounts = [_mount(text) for text in options.listed("container-mounts")]
    forced = options.listed("container-env")
    if "container-mount-home" in options:
        mounts.append(Mount(os.environ.get("HOME", "/")))
        forced.append("HOME")
    return StepImage(_reference(image), tuple(mounts), tuple(forced))


def _reference(text: str) -> str:
    """From `[docker://][USER@][REGISTRY#]IMAGE[:TAG]`. As for enroot, the default is Docker Hub."""
    if text.startswith(("/", ".", "~")) or text.endswith((".sqsh", ".squashfs")):
        raise unsupported("a squashfs file as an image", "name the image that it was made from")
    scheme, _, name = text.rpartition("://")
    if "#" in name:
        return re.sub(r"^[^@#]*@", "", name).replace("#", "/", 1)
    first = name.partition("/")[0] if "/" in name else ""
    has_registry = first == "localhost" or "." in first or ":" in first
    return name if has_registry or scheme in ("dockerd", "podman") else f"docker.io/{name}"


def _mount(text: str) -> Mount:
    """From `SOURCE[:TARGET[:FLAGS]]`, where flags are joined by a plus."""
    source, target, flags = [*text.split(":", 2), "", ""][:3]
    return Mount(os.path.abspath(source), target or None, "ro" in flags.split("+"))  # noqa: PTH100

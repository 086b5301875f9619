"""How an admin and clusters' `Queue` objects share one config, so that neither undoes the other.

Each queue at the top is one side's, with all below it. What is logged is always the whole config.
"""

from msgspec.structs import replace

from allotd.events.config import Config
from allotd.events.errors import Forbidden, Unprocessable


def of_admin(given: Config, before: Config) -> Config:
    """An admin hands a queue over with `managed_by`, and takes all back through `queues_from`."""
    clusters = before.queues_from if given.queues_from is None else given.queues_from
    theirs = {each.name: each for each in before.queues if each.managed_by in (clusters or ())}
    queues = []
    for queue in given.with_usual_names().queues:
        if (kept := theirs.pop(queue.name, queue)) != queue:
            raise Unprocessable(
                f"queue {queue.name} comes from a Queue object of the cluster {kept.managed_by}: "
                "change it there, and leave it out here"
            )
        is_managed = queue.managed_by in (clusters or ())
        queues.append(queue if is_managed else replace(queue, managed_by=None))
    whole = replace(given, queues=(*queues, *theirs.values()), queues_from=clusters)
    return given if whole == given else _checked(whole)


def of_bridge(given: Config, before: Config, cluster: str) -> Config:
    """`given` has all of the cluster's queues, and nothing else."""
    if cluster not in (before.queues_from or ()):
        raise Forbidden(f"the config takes no queues from it; add `queues_from: [{cluster}]`")
    others = {each.name: each for each in before.queues if each.managed_by != cluster}
    if taken := [queue.name for queue in given.queues if queue.name in others]:
        raise Unprocessable(
            f"the config has a queue {taken[0]} of its own; to hand that over, give it "
            f"`managed_by: {cluster}`"
        )
    own = (replace(queue.with_usual_names(), managed_by=cluster) for queue in given.queues)
    return _checked(replace(before, queues=(*others.values(), *own)))


def is_same_config(given: Config, logged: Config) -> bool:
    """Whether one that is sent again is the one that was completed and logged."""
    given = given.with_usual_names()
    known = {queue.name: queue for queue in logged.queues}
    has_them = all(
        each.name in known
        and replace(each, managed_by=known[each.name].managed_by) == known[each.name]
        for each in given.queues
    )
    is_a_bridges = is_only_queues(given) and all(each.managed_by for each in given.queues)
    return has_them and (
        given.unmanaged == logged.unmanaged or (is_a_bridges and bool(logged.queues_from))
    )


def is_only_queues(config: Config) -> bool:
    return config == Config(queues=config.queues)


def _checked(config: Config) -> Config:
    config.check()
    return config

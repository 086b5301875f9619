"""Users and pools as readers see them."""

from allotd.events.times import to_datetime
from allotd.events.users import GROUP
from allotd.projections import views
from allotd.projections.state.cluster import State


def user_views(state: State, now: float) -> dict[str, views.UserView]:
    """Everyone who has signed in, been disabled, been given a token or run a job."""
    of_tokens = (token.data.user for token in state.tokens.values())
    of_jobs = (job.user for job in state.jobs.values() if not job.spec.pods)
    names = {*state.users.by_name, *filter(None, of_tokens), *filter(None, of_jobs)}
    made = {name: _user_view(state, name, now) for name in sorted(names)}
    for job in state.jobs.values():
        if view := made.get(job.user or ""):
            view.running += [job.id] if job.active else []
            view.waiting += job.waits
    return made


def _user_view(state: State, name: str, now: float) -> views.UserView:
    user, ledger = state.users.by_name.get(name), state.ledger
    session = user.last_session if user else None
    groups = session.data.groups if session else ()
    names = state.directory.names_of(name, groups)
    return views.UserView(
        name=name,
        disabled=state.users.is_disabled(name),
        admin=state.directory.is_admin(name, groups),
        groups=sorted(each.removeprefix(GROUP) for each in names - {name}),
        queues=state.directory.queues_of(names),
        signed_in=to_datetime(session.time) if session else None,
        running=[],
        waiting=0,
        past_use=round(ledger.share(ledger.users.get(name), state.capacity, now), 6),
    )


def pool_views(state: State) -> dict[str, views.PoolView]:
    made = {
        name: views.PoolView(name, [], spec.dedicated, spec.queues, _seconds(spec.max_time_limit))
        for name, spec in state.pools.specs.items()
    }
    for node in state.nodes.values():
        for name in state.pools.of_node(node.id, node.labels) if node.exists else ():
            made.setdefault(name, views.PoolView(name, [])).nodes.append(node.id)
    return made


def _seconds(limit: float | None) -> float | None:
    return float(limit) if limit and limit < float("inf") else None

"""Why a budget keeps a job waiting."""

import math

from allotd.events.times import to_datetime
from allotd.projections.explain.cause import Cause
from allotd.projections.fit.funds import Shortfall
from allotd.projections.state.budgets import UNIT_HOUR, period_of
from allotd.projections.state.jobs import Job


def over_budget(job: Job, found: Shortfall, now: float) -> Cause:
    purse, name, cost = found
    left, promised = purse.granted[name] - purse.used(now)[name], purse.promised(now)[name]
    renews = period_of(purse.budget, now)[1]
    never = cost > (purse.granted[name] if renews < math.inf else left)

    def hours(amount: int) -> str:
        return f"{amount / UNIT_HOUR:,.2f}".rstrip("0").rstrip(".")

    wants = f"It may take {hours(cost)} {name.upper()} hours, by its time limit and grace,"
    if job.time_limit == math.inf:
        wants = "It has no time limit,"
    message = f"{wants} and the budget of queue {purse.path} has {hours(left)} left"
    message += f" of {hours(purse.granted[name])}"
    if promised > purse.granted[name] * 1000:
        message += ", all of which a running task with no time limit may take"
    elif promised:
        message += f", of which running tasks may take {hours(promised)}"
    numbers: dict[str, float | str] = {"queue": purse.path, "resource": name}
    amounts = {"budget": purse.granted[name], "left": left, "promised": promised, "wanted": cost}
    numbers |= {key: round(amount / UNIT_HOUR, 6) for key, amount in amounts.items()}
    if renews < math.inf:
        numbers["renews"] = f"{to_datetime(renews):%FT%TZ}"
        message += f". It renews on {to_datetime(renews):%F} UTC"
    if never:
        message += ". The job can't start until its time limit is shorter, or the budget is raised"
    return Cause("budget", message, numbers, never=never)

"""The rules for late facts, as a plain function of a set of events. It shares no code with allotd.

Events are dicts as they are posted, with `time`, `source` and `id`, and amounts as numbers.
"""

from collections import Counter

NODE_FIELDS = {"capacity": {}, "labels": {}, "taints": [], "usage": {}}
ACTIVE = ("starting", "running", "stopping")


def rank(fact):
    return (fact["time"], fact["source"], fact["id"]) if fact else ()


def newest(facts):
    return max(facts, key=rank, default=None)


def value(field, facts, default=None):
    """From the newest fact that names the field."""
    fact = newest(each for each in facts if field in each["data"])
    return fact["data"][field] if fact else default


def total(allocations):
    return dict(sum((Counter(each["resources"]) for each in allocations), Counter()))


class Model:
    def __init__(self, events):
        self._events = list({rank(each): each for each in events}.values())
        self.parked = set()
        self.nodes, self.allocations = {}, {}
        self.specs = {each["subject"]: each["data"] for each in self._of("job.submitted")}
        for id in {each["subject"] for each in self._events if each["type"].startswith("node.")}:
            self._add_node(id)
        for id in {e["subject"] for e in self._events if e["type"].startswith("allocation.")}:
            self._add_allocation(id)

    def active(self, **fields):
        return [
            each
            for each in self.allocations.values()
            if each["status"] in ACTIVE and fields.items() <= each.items()
        ]

    def charges(self, node):
        here = self.active(node=node)
        return {
            "allocated": total(each for each in here if each["job"]),
            "occupied": total(each for each in here if not each["job"]),
        }

    def pending(self, job):
        """Tasks that neither run nor have succeeded."""
        wanted = Counter()
        for task in self.specs[job]["tasks"]:
            filled = sum(
                (each["job"], each["task"]) == (job, task["name"])
                for each in self.allocations.values()
                if each["status"] in (*ACTIVE, "succeeded")
            )
            for name, amount in task["resources"].items():
                wanted[name] += amount * max(task["count"] - filled, 0)
        return dict(+wanted)

    def _of(self, type, subject=None):
        return [e for e in self._events if e["type"] == type and subject in (None, e["subject"])]

    def _add_node(self, id):
        registration = newest(self._of("node.registered", id))
        updates, removals = self._of("node.updated", id), self._of("node.removed", id)
        if registration is None:
            self.parked |= {rank(each) for each in updates + removals}
            return
        resetting = {**registration, "data": {**NODE_FIELDS, **registration["data"]}}
        fields = {name: value(name, [resetting, *updates]) for name in NODE_FIELDS}
        exists = rank(registration) > rank(newest(removals))
        self.nodes[id] = {"status": "ready" if exists else "removed", **fields}
        if not exists:
            later = [each for each in updates if rank(each) > rank(newest(removals))]
            winners = (newest(e for e in later if name in e["data"]) for name in NODE_FIELDS)
            self.parked |= {rank(each) for each in winners if each}

    def _add_allocation(self, id):
        every_report = self._of("allocation.reported", id)
        reports = [each for each in every_report if each["data"]["node"] in self.nodes]
        statuses, ends = self._of("allocation.status", id), self._of("allocation.ended", id)
        self.parked |= {rank(each) for each in every_report if each not in reports}
        if not reports and not ends:
            self.parked |= {rank(each) for each in statuses}
            return
        report = newest(reports)
        job, task = value("job", reports), value("task", reports)
        if job in self.specs:
            names = [each["name"] for each in self.specs[job]["tasks"]]
            task = task if task in names else names[0]
        self.allocations[id] = {
            "node": value("node", reports),
            "resources": value("resources", reports, {}),
            "static": bool(report and report["data"].get("static")),
            "job": job,
            "task": task,
            "status": value("outcome", ends) or self._status(report, statuses),
            "exit_code": value("exit_code", ends),
            "message": value("message", statuses + ends),
            "usage": value("usage", statuses, {}),
        }
        if report and report["data"].get("devices"):
            self.allocations[id]["devices"] = report["data"]["devices"]

    def _status(self, report, statuses):
        node = report["data"]["node"]
        if any(report["time"] <= each["time"] for each in self._of("node.removed", node)):
            return "lost"
        if self.nodes[node]["status"] == "removed":
            self.parked.add(rank(report))
            return "lost"
        return value("status", [each for each in statuses if rank(each) > rank(report)], "running")

"""Whose jobs an agent runs, and as whom."""

from msgspec import Struct

from allotd.projections.views.assignments import Assignment


class Users(Struct, frozen=True):
    """`own` is the agent's Unix user. `fallback` is for jobs whose token names none."""

    own: str
    root: bool = False
    fallback: str = "nobody"
    shared: bool = False
    roots_token: int | None = None
    """Under root's `allotd up`: the `admin_token` whose jobs are root's own."""

    def is_roots(self, assignment: Assignment) -> bool:
        return self.root and assignment.admin_token == self.roots_token is not None

    @property
    def only(self) -> str | None:
        """The one user whose jobs it runs besides admins', if it is so restricted."""
        return None if self.root or self.shared else self.own

    def run_as(self, assignment: Assignment) -> str | None:
        """None if the job must not run here."""
        if self.root:
            return self.own if self.is_roots(assignment) else assignment.user or self.fallback
        allowed = self.shared or assignment.admin or assignment.user == self.own
        return self.own if allowed else None

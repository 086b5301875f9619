import pickle

from allotd.events.commands import JobSubmitted, Task
from allotd.events.quantities import Resources
from allotd.projections.state.job_classes import JobClasses


def test_a_job_from_a_snapshot_has_the_class_that_it_had():
    classes, spec = JobClasses(), JobSubmitted((Task(Resources.of({"cpu": 1})),), on_lost="wait")
    before = classes.of(spec, None)
    assert before.fields == {"tasks", "resources", "on_lost"}
    assert classes.of(pickle.loads(pickle.dumps(spec)), None) is before

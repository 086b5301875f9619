"""What Slurm's commands take the API to answer is what its views say."""

import pytest

from allotd.api.auth.callers import Caller
from allotd.daemon.clients.slurm import answers
from allotd.events import commands, config, record
from allotd.events.steps import StepReported
from allotd.projections import views
from allotd.projections.views.nodes import NodeType

VIEWS = {
    answers.Page: views.Page,
    answers.Caller: Caller,
    answers.Result: record.Result,
    answers.Allocation: views.AllocationView,
    answers.Task: commands.Task,
    answers.TaskCounts: views.TaskCounts,
    answers.JobDetails: views.JobDetails,
    answers.Job: views.JobView,
    answers.Node: views.NodeView,
    answers.NodeType: NodeType,
    answers.Pool: views.PoolView,
    answers.Forecast: views.Forecast,
    answers.Rehearsal: views.Rehearsal,
    answers.Queue: views.QueueView,
    answers.Step: StepReported,
    answers.Balance: views.Balance,
    answers.Budget: views.BudgetView,
    answers.User: views.UserView,
    answers.PoolConfig: config.PoolConfig,
    answers.QueueConfig: config.QueueConfig,
}


@pytest.mark.parametrize("answer", [e for e in vars(answers).values() if hasattr(e, "__total__")])
def test_each_key_is_a_field_of_its_view(answer):
    assert answer.__annotations__.keys() <= set(VIEWS[answer].__struct_fields__)

"""The three dialects of Kudo (github.com/dev-sys-do/kudo), in proto3 JSON."""

from allotd.events.parser.dialects.kudo.agent import AGENT
from allotd.events.parser.dialects.kudo.controller import CONTROLLER
from allotd.events.parser.dialects.kudo.scheduler import SCHEDULER

DIALECTS = {dialect.name: dialect for dialect in (AGENT, SCHEDULER, CONTROLLER)}

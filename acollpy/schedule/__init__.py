"""Message-passing algorithms as data: write one on a plan, and lower it for the executor.

`verifier` proves them. Few jobs need it, so it isn't imported here.
"""

from acollpy.schedule.blocks import INPUT, OUTPUT, SCRATCH, Blocks, join
from acollpy.schedule.lowering import COPY, RECEIVE, REDUCE, SEND, WAIT, Program, checksum, lower
from acollpy.schedule.plan import SCHEDULED, Plan, ScheduleError, Unsupported, build_plan

__all__ = [
    "COPY",
    "INPUT",
    "OUTPUT",
    "RECEIVE",
    "REDUCE",
    "SCHEDULED",
    "SCRATCH",
    "SEND",
    "WAIT",
    "Blocks",
    "Plan",
    "Program",
    "ScheduleError",
    "Unsupported",
    "build_plan",
    "checksum",
    "join",
    "lower",
]

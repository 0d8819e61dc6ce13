"""Message-passing algorithms as data: write one on a plan, prove it, and lower it for the executor."""

from acollpy.schedule.blocks import INPUT, OUTPUT, SCRATCH, Blocks, join
from acollpy.schedule.lowering import COPY, RECEIVE, REDUCE, SEND, WAIT, Program, checksum, lower
from acollpy.schedule.plan import SCHEDULED, Plan, ScheduleError, Unsupported, build_plan
from acollpy.schedule.verifier import Report, Traffic, verify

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
    "Report",
    "ScheduleError",
    "Traffic",
    "Unsupported",
    "build_plan",
    "checksum",
    "join",
    "lower",
    "verify",
]

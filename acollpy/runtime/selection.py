"""Chooses a call's algorithm, from nothing but facts that are equal on all ranks."""

from typing import TYPE_CHECKING, NamedTuple

from acollpy import catalog
from acollpy.catalog import Spec
from acollpy.model import elements
from acollpy.model.collectives import REDUCTIONS
from acollpy.model.topology import Topology
from acollpy.runtime.settings import Settings
from acollpy.tuning import Table, builtin
from acollpy.tuning.table import MAX_BYTES

if TYPE_CHECKING:
    from acollpy.model.selector import Selector

# As `algorithm`: choose automatically for the host copy of device buffers, whatever is forced for the device.
STAGING = "_"
# The sources of a decision that leave the engine no say.
FORCING = ("algorithm=", "ACOLL_ALGORITHM", "selector")
# As `algorithm`: for the messages by which ranks with device buffers agree.
_INTERNAL = ON_NODE, ACROSS_NODES = "_shm", "_bruck"


class Question(NamedTuple):
    collective: str
    nbytes: int = 0
    element: int = elements.OTHER_ELEMENT
    op: int = 0
    root: int = 0
    memory: str = "host"


class Decision(NamedTuple):
    """An algorithm, who chose it, and the sizes from `low` to `high` that get the same answer."""

    spec: Spec
    source: str
    low: int = 0
    high: int = MAX_BYTES


def _is_for_device(collective: str, text: str) -> bool:
    return "host" not in catalog.parse(collective, text, None).algorithm.memories


class Selection:
    """One communicator's order of precedence."""

    def __init__(self, topology: Topology, settings: Settings, given: Table | None, saved: Table | None) -> None:
        self.topology, self.settings = topology, settings
        self.given, self.saved = given, saved
        self.selector: Selector | None = None
        # By algorithm and kind of memory, why it can't run on this communicator, whatever the call.
        self.unavailable: dict[tuple[str, str], str] = {}
        # Algorithms, with their kind of memory, that can run but that the built-in table passes over here.
        self.slow: set[tuple[str, str]] = set()

    def decide(self, question: Question, algorithm: str | None = None) -> Decision:
        staging = algorithm == STAGING
        if algorithm in _INTERNAL:
            return Decision(catalog.parse(question.collective, algorithm[1:])._replace(internal=True), "acoll")
        if algorithm is not None and not staging:
            return Decision(self._insist(question, algorithm, "algorithm="), "algorithm=")
        if question.op == elements.OTHER_OPERATION:
            return Decision(catalog.parse(question.collective, "mpi"), "the op")
        forced = dict(self.settings.algorithms).get(question.collective)
        if forced and not (staging and _is_for_device(question.collective, forced)):
            return Decision(self._insist(question, forced, "ACOLL_ALGORITHM"), "ACOLL_ALGORITHM")
        if self.selector is None:
            return self._look_up(question)
        answer = self._ask(self.selector, question)
        if answer and staging and _is_for_device(question.collective, answer):
            answer = None
        found = Decision(self._insist(question, answer, "the selector"), "selector") if answer else None
        return (found or self._look_up(question))._replace(low=question.nbytes, high=question.nbytes)

    def obstacle(self, spec: Spec, question: Question) -> str | None:
        """Why the algorithm can't serve the call, or None."""
        if self.topology.size == 1:
            return None
        if reason := self.unavailable.get((spec.name, question.memory)) or spec.obstacle(self.topology, question.root):
            return reason
        if spec.algorithm.limits and (reason := spec.algorithm.limits(question.nbytes, question.element, question.op)):
            return reason
        if question.collective not in REDUCTIONS:
            return None
        if question.op == elements.OTHER_OPERATION:
            return None if spec.name == "mpi" else "only the MPI library can apply this op to this datatype"
        if spec.name == "mpi" and elements.ELEMENTS[question.element] in elements.HALVES:
            return f"MPI has no {elements.ELEMENTS[question.element]}"
        needs_order = self.settings.reproducible and elements.depends_on_order(question.element, question.op)
        if needs_order and not spec.ordered_on(self.topology, question.root):
            return "it doesn't add in rank order, which ACOLL_REPRODUCIBLE=1 asks for"
        return None

    def _ask(self, selector: "Selector", question: Question) -> str | None:
        from acollpy.model.selector import Call

        dtype, topology = elements.dtype_of(question.element), self.topology
        call = Call(question.collective, question.nbytes, dtype, question.memory, topology.size, len(topology.nodes))
        answer = selector(call)
        if answer is not None and not isinstance(answer, str):
            raise TypeError(f"the selector must return an algorithm's name or None, not {answer!r}")
        return answer

    def _insist(self, question: Question, text: str, who: str) -> Spec:
        prefix = "" if who == "algorithm=" else f"{who}: "
        try:
            spec = catalog.parse(question.collective, text, question.memory if self.topology.size > 1 else None)
        except ValueError as error:
            raise ValueError(f"{prefix}{error}") from None
        if reason := self.obstacle(spec, question):
            raise ValueError(f"{prefix}{question.collective} can't run {str(spec)!r} here: {reason}")
        return spec

    def _usable(self, text: str, question: Question) -> Spec | None:
        if not catalog.find(question.collective, text.partition(":")[0], question.memory):
            return None
        spec = catalog.parse(question.collective, text, question.memory)
        return None if self._differs(spec, question) or self.obstacle(spec, question) else spec

    def _differs(self, spec: Spec, question: Question) -> bool:
        """Whether it is another library's, and may give another result than NumPy."""
        if question.collective not in REDUCTIONS:
            return False
        if spec.name == "nccl" and question.memory == "cuda":
            return elements.nccl_differs(question.element, question.op, len(self.topology.nodes) == 1)
        return spec.name == "mpi" and elements.library_differs(question.element, question.op)

    def _look_up(self, question: Question) -> Decision:
        low, high, topology = 0, MAX_BYTES, self.topology
        for table in filter(None, (self.given, self.saved, builtin())):
            for rule in table.applicable(question.collective, topology.size, len(topology.nodes), question.memory):
                end = MAX_BYTES if rule.max_bytes is None else rule.max_bytes
                if question.nbytes < rule.min_bytes:
                    high = min(high, rule.min_bytes - 1)
                elif question.nbytes > end:
                    low = max(low, end + 1)
                elif (rule.algorithm, question.memory) in self.slow and table is builtin():
                    continue
                elif spec := self._usable(rule.algorithm, question):
                    return Decision(spec, table.source, max(low, rule.min_bytes), min(high, end))
        raise ValueError(f"no algorithm of {question.collective} can run here on {question.memory} memory")

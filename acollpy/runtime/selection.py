"""The part of a choice of algorithm that is Python's: what is forced, whether a schedule can run, and GPU buffers.

Like the engine's part, it rests on nothing but facts that are equal on all ranks.
"""

from typing import TYPE_CHECKING, NamedTuple

from acollpy import catalog
from acollpy.catalog import Spec
from acollpy.model import elements
from acollpy.model.collectives import REDUCTIONS
from acollpy.model.topology import Topology
from acollpy.runtime import rules
from acollpy.runtime.engine import lib
from acollpy.tuning import builtin

if TYPE_CHECKING:
    from acollpy.model.selector import Selector

# As `algorithm`: choose automatically for the host copy of device buffers, whatever is forced for the device.
STAGING = "_"
# As `algorithm`: for acoll's own messages, such as those by which ranks with device buffers agree.
ON_NODE, ACROSS_NODES = "_shm", "_bruck"
_INTERNAL = (ON_NODE, ACROSS_NODES, "_mpi")


class Question(NamedTuple):
    collective: str
    nbytes: int = 0
    element: int = elements.OTHER_ELEMENT
    op: int = 0
    root: int = 0
    memory: str = "host"


class Decision(NamedTuple):
    """An algorithm, and who chose it."""

    spec: Spec
    source: str


def _is_for_device(collective: str, text: str) -> bool:
    return "host" not in catalog.parse(collective, text, None).algorithm.memories


class Selection:
    """One communicator's order of precedence."""

    def __init__(self, topology: Topology, text: str) -> None:
        self.topology, self.reproducible = topology, False
        self.use(text)
        self.selector: Selector | None = None
        # By algorithm and kind of memory, why it can't run on this communicator, whatever the call.
        self.unavailable: dict[tuple[str, str], str] = {}
        # Algorithms, with their kind of memory, that can run but that the built-in table passes over here.
        self.slow: set[tuple[str, str]] = set()

    def use(self, text: str) -> None:
        """Take the text of runtime/rules.py."""
        self.text, self.entries = text, list(rules.entries(text))
        self.by_variable = {rule.collective: rule.algorithm for rule, _, flags in self.entries if "forced" in flags}

    def forced(self, question: Question, algorithm: str | None = None) -> Decision | None:
        """What comes before the tables."""
        staging = algorithm == STAGING
        if algorithm in _INTERNAL:
            return Decision(catalog.parse(question.collective, algorithm[1:])._replace(internal=True), "acoll")
        if algorithm is not None and not staging:
            return Decision(self._insist(question, algorithm, "algorithm="), "algorithm=")
        if question.op == elements.OTHER_OPERATION:
            return Decision(catalog.parse(question.collective, "mpi"), "the op")
        forced = self.by_variable.get(question.collective)
        if forced and not (staging and _is_for_device(question.collective, forced)):
            return Decision(self._insist(question, forced, rules.FORCED), rules.FORCED)
        answer = self._ask(self.selector, question) if self.selector else None
        if not answer or (staging and _is_for_device(question.collective, answer)):
            return None
        return Decision(self._insist(question, answer, "the selector"), "selector")

    def on_device(self, question: Question, algorithm: str | None = None) -> Decision:
        if forced := self.forced(question, algorithm):
            return forced
        for rule, source, flags in self.entries:
            applies = rule.applies(question.collective, self.topology.size, len(self.topology.nodes))
            slow = (rule.algorithm, "cuda") in self.slow and source == builtin().source
            fits = applies and rule.covers_bytes(question.nbytes) and "cuda" in flags and "forced" not in flags
            if fits and not slow and (spec := self.usable(rule.algorithm, question)):
                return Decision(spec, source)
        raise ValueError(f"no algorithm of {question.collective} can run here on cuda memory")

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
        needs_order = self.reproducible and lib.rules_order_matters(question.element, question.op)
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

    def usable(self, text: str, question: Question) -> Spec | None:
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
        return spec.name == "mpi" and lib.rules_library_differs(question.element, question.op)

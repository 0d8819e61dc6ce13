"""Names, parameters, a user's own algorithms, and the manual page."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from acollpy import catalog
from acollpy.catalog import candidates, lookup, names, parse, registry
from acollpy.catalog.user import register
from acollpy.model.collectives import COLLECTIVES
from acollpy.model.topology import Topology
from acollpy.schedule import SCHEDULED, ScheduleError

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs" / "algorithms.md").read_text()


@pytest.fixture(autouse=True)
def private_registry(monkeypatch):
    registry.names("bcast")  # Loads all the built-in ones.
    monkeypatch.setattr(registry, "_algorithms", {key: dict(value) for key, value in registry._algorithms.items()})
    yield
    # Cached specs must not outlive the entries that they point to.
    registry._generation += 1


def shifted(plan, step=1):
    """Pairwise, going around in steps of 1 or -1."""
    me, n = plan.rank, plan.size
    plan.copy(plan.input[me], plan.output[me])
    for k in range(1, n):
        ahead, behind = (me + k * step) % n, (me - k * step) % n
        with plan.round():
            plan.send(plan.input[ahead], to=ahead)
            plan.receive(plan.output[behind], source=behind)


def test_the_text_of_a_spec_is_canonical():
    spec = parse("alltoall", " Parallel_Split : BASE = Bruck , factor = 04 ")
    assert str(spec) == "parallel_split:factor=4,base=bruck"
    assert {spec} == {parse("alltoall", str(spec))}
    assert (spec.name, spec.algorithm) == ("parallel_split", lookup("alltoall", "parallel_split"))
    plain = parse("alltoall", "parallel_split")
    assert (str(plain), plain.parameters) == ("parallel_split", {"factor": 2, "base": "linear"})


@pytest.mark.parametrize(
    ("collective", "text", "message"),
    [
        ("altoall", "bruck", "no collective 'altoall'. Did you mean 'alltoall'?"),
        ("alltoall", "brook", "no algorithm 'brook'. Did you mean 'bruck'?"),
        ("alltoall", "", "no algorithm ''"),
        ("alltoall", "rabenseifner", "which is for allreduce"),
        ("barrier", "direct", "barrier has no algorithm 'direct'"),
        ("alltoall", "parallel_split:facter=2", "no parameter 'facter'. Did you mean 'factor'?"),
        ("alltoall", "parallel_split:factor=1", "factor must be an integer of at least 2, not '1'"),
        ("alltoall", "parallel_split:factor=2.5", "factor must be an integer"),
        ("alltoall", "parallel_split:base=pairwize", "Did you mean 'pairwise'?"),
        ("alltoall", "parallel_split:4", "name=value, not '4'"),
        ("alltoall", "parallel_split:factor=", "name=value"),
        ("alltoall", "parallel_split:factor=2,factor=4", "'factor' is given twice"),
        ("alltoall", "bruck:radix=4", "no parameter 'radix'. There are none."),
    ],
)
def test_bad_text_is_refused_with_its_cause(collective, text, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        parse(collective, text)


def test_native_algorithms_have_restrictions_and_no_schedule():
    for collective in COLLECTIVES:
        assert not lookup(collective, "mpi").ordered
        assert lookup(collective, "shm").ordered
        assert ("direct" in names(collective, "host")) == (collective not in ("barrier", "scan"))
    assert parse("allreduce", "shm").obstacle(Topology.regular(4)) is None
    assert "one node" in parse("allreduce", "direct").obstacle(Topology.regular(4, 2))
    with pytest.raises(ValueError, match="has no schedule"):
        parse("allreduce", "shm").program(Topology.regular(4), 0)


def test_a_name_can_mean_another_algorithm_for_cuda_memory():
    catalog.declare(
        "alltoall", "bruck", summary="", cost="", memories=("cuda",), parameters={"warps": catalog.integer(4, 1)}
    )
    catalog.declare(["alltoall"], "on_device", summary="", cost="", memories=("cuda",))
    assert parse("alltoall", "bruck", "cuda").parameters == {"warps": 4}
    assert parse("alltoall", "bruck", None) == parse("alltoall", "bruck")
    assert parse("alltoall", "bruck:warps=8", None).algorithm.memories == ("cuda",)
    assert set(names("alltoall")) - set(names("alltoall", "host")) >= {"on_device"}
    with pytest.raises(ValueError, match="'on_device' is not for host memory"):
        parse("alltoall", "on_device")
    with pytest.raises(ValueError, match="already has a built-in"):
        catalog.declare("alltoall", "bruck", summary="", cost="")


@pytest.mark.parametrize("collective", COLLECTIVES)
def test_candidates_cover_the_algorithms_that_can_run(collective):
    for topology, barred in [(Topology.regular(2), set()), (Topology.regular(48, 6), {"shm", "direct"})]:
        specs = candidates(collective, topology)
        assert {spec.name for spec in specs} == set(names(collective, "host")) - barred
        assert [parse(collective, str(spec)) for spec in specs] == specs
        assert len(set(specs)) == len(specs)


def test_candidates_include_the_factor_that_matches_the_nodes():
    assert "parallel_split:factor=6" in map(str, candidates("alltoall", Topology.regular(48, 6)))


def test_a_registered_algorithm_takes_its_builders_parameters():
    register("alltoall", "shifted", shifted)
    spec = parse("alltoall", "shifted:step=-1")
    assert spec.parameters == {"step": -1}
    assert (spec.algorithm.builtin, spec.algorithm.summary) == (False, shifted.__doc__)
    program = spec.program(Topology.regular(5), 0)
    assert (program.steps[5], program.width) == (4, 2)


def test_a_builder_with_keywords_takes_any_parameter():
    register("alltoall", "open", lambda plan, **parameters: shifted(plan, parameters.get("step", 1)))
    spec = parse("alltoall", "open:step=-1,label=Abc")
    assert str(spec) == "open:label=Abc,step=-1"
    assert spec.verify(Topology.regular(3)).rounds == 2


def test_fingerprints_tell_schedules_of_one_name_apart():
    def fingerprints(build):
        before = catalog.generation()
        register("alltoall", "mine", build)
        assert catalog.generation() > before
        return {parse("alltoall", "mine").program(Topology.regular(4), rank).fingerprint for rank in range(4)}

    def differs_on_one_rank(plan):
        plan.scratch(plan.rank == 3)
        shifted(plan)

    (first,), (same,) = fingerprints(shifted), fingerprints(lambda plan: shifted(plan))
    (backwards,), (other,) = fingerprints(lambda plan: shifted(plan, -1)), fingerprints(differs_on_one_rank)
    assert first == same
    assert len({first, backwards, other}) == 3


def test_a_wrong_schedule_is_refused_and_the_earlier_one_stays():
    register("alltoall", "mine", shifted)
    with pytest.raises(ScheduleError, match=r"'mine' on 4 ranks: rank 0, round 2: sends input\[0\] to itself"):
        register("alltoall", "mine", lambda plan: shifted(plan, 2))
    assert lookup("alltoall", "mine").build is shifted


def test_a_schedule_that_ignores_the_root_is_refused():
    def from_zero(plan):
        for peer in range(1, plan.size) if plan.rank == 0 else ():
            plan.send(plan.input, to=peer)
        if plan.rank:
            plan.receive(plan.output, source=0)

    with pytest.raises(ScheduleError, match="with root 1"):
        register("bcast", "from_zero", from_zero)


def test_a_schedule_that_is_wrong_only_on_many_ranks_is_refused_before_it_runs():
    register("alltoall", "mine", lambda plan: shifted(plan, 1 if plan.size < 12 else 2))
    with pytest.raises(ScheduleError, match="on 12 ranks"):
        parse("alltoall", "mine").program(Topology.regular(12), 5)


def test_a_builder_that_changes_its_mind_is_refused():
    steps = [1]
    register("alltoall", "mine", lambda plan: shifted(plan, steps[0]))
    steps[0] = -1
    with pytest.raises(ScheduleError, match="another schedule than the one that was verified"):
        parse("alltoall", "mine").program(Topology.regular(4), 0)


def test_a_builder_may_decline_a_number_of_ranks():
    def even_only(plan):
        if plan.size % 2:
            raise ValueError("it needs an even number of ranks")
        shifted(plan)

    register("alltoall", "even", even_only)
    spec = parse("alltoall", "even")
    assert spec.obstacle(Topology.regular(10)) is None
    assert spec.obstacle(Topology.regular(9)) == "it needs an even number of ranks"
    assert spec not in candidates("alltoall", Topology.regular(9))
    with pytest.raises(ValueError, match="can't run: it needs an even number"):
        spec.program(Topology.regular(9), 0)


def test_the_order_of_a_users_sum_is_known_for_each_topology():
    def mixed(plan):
        lookup("allreduce", "ordered" if plan.size < 10 else "ring").build(plan)

    register("allreduce", "mixed", mixed)
    spec = parse("allreduce", "mixed")
    assert not spec.algorithm.ordered
    assert spec.ordered_on(Topology.regular(9))
    assert not spec.ordered_on(Topology.regular(10))


@pytest.mark.parametrize(
    ("collective", "name", "build", "error", "message"),
    [
        ("alltoall", "bruck", shifted, ValueError, "is a built-in algorithm"),
        ("alltoall", "shm", shifted, ValueError, "is a built-in algorithm"),
        ("alltoall", "my:own", shifted, ValueError, "not 'my:own'"),
        ("alltoall", "", shifted, ValueError, "not ''"),
        ("alltoallv", "mine", shifted, ValueError, "can't be written as a schedule"),
        ("gossip", "mine", shifted, ValueError, "no collective 'gossip'"),
        ("alltoall", "mine", None, TypeError, "must be a function"),
        ("alltoall", "mine", lambda: None, TypeError, "must take a plan"),
        ("alltoall", "mine", lambda plan, radix: None, TypeError, "have a default"),
    ],
)
def test_a_bad_registration_is_refused(collective, name, build, error, message):
    with pytest.raises(error, match=message):
        register(collective, name, build)


def test_the_registry_needs_no_mpi():
    code = "import sys, acollpy.catalog; print(sorted({'mpi4py.MPI'} & sys.modules.keys()))"
    result = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, timeout=60)
    assert result.stdout == "[]\n"


def test_the_manuals_table_matches_the_registry():
    entries = [lookup(collective, name) for collective in SCHEDULED for name in names(collective, "host")]
    rows = [f"| {e.collective} | `{e.name}` | {e.summary} | {e.cost} |" for e in entries if e.build and e.builtin]
    assert re.findall(rf"^\| (?:{'|'.join(SCHEDULED)}) \| `.*", MANUAL, re.MULTILINE) == rows


def test_the_manuals_example_registers():
    namespace = {}
    exec(re.search(r"^def windowed.*?\n\n\n", MANUAL, re.MULTILINE | re.DOTALL).group(), namespace)
    register("alltoall", "windowed", namespace["windowed"])
    assert parse("alltoall", "windowed:window=8").verify(Topology.regular(33)).rounds == 4

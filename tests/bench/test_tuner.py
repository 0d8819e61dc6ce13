"""The tuner's decisions, on machines whose times are formulas."""

import random

import pytest

from acollpy.bench import rules
from acollpy.bench.noise import Noise
from acollpy.bench.search import Findings, Search
from acollpy.bench.timings import BUILT_IN, CONTROL, LIBRARY, Timings
from acollpy.model.topology import Topology
from acollpy.tuning import Rule

SIZES = [8 << power for power in range(20)]


class Model:
    def __init__(self, costs, built_in="usual", noise=0.0, races=1000, seed=0):
        self.costs = {LIBRARY: lambda size: 10.0} | costs
        self.costs[CONTROL] = self.costs.setdefault(built_in, lambda size: 1e6)
        self.built_in, self.noise, self.races = built_in, noise, races
        self.random, self.entries, self.wrong = random.Random(seed), [], {}

    def race(self, size, names, races_left):
        self.entries.append((size, set(names) - {self.built_in}))
        if len(self.entries) > self.races:
            return None
        spells = [self.random.choice((1, 3)) for _ in range(15)]
        entered = dict.fromkeys([*names, self.built_in, CONTROL, LIBRARY])
        return Timings({name: [self.time(name, size) * spell for spell in spells] for name in entered}, self.built_in)

    def time(self, name, size):
        return self.costs[name](size) * self.random.lognormvariate(0, self.noise)

    def fit(self, size):
        return size - size % 4

    def search(self, find=Search.by_size, repeats=4):
        search = Search(self, SIZES, [name for name in self.costs if name not in (LIBRARY, CONTROL)])
        search.survey()
        for _ in range(repeats):
            search.repeat()
        return find(search)


def test_a_crossover_is_placed_between_the_sizes():
    findings = Model({"small": lambda size: 1 if size <= 13000 else 4, "large": lambda size: 2}).search()
    assert findings.ranges() == [(12288, "small"), (SIZES[-1], "large")]
    assert findings.gains[LIBRARY] == pytest.approx([10] * 11 + [5] * 9)


@pytest.mark.parametrize("seed", range(5))
def test_noise_does_not_unseat_the_built_in_choice(seed):
    model = Model({"a": lambda size: 1, "b": lambda size: 1.01, "c": lambda size: 1}, "b", noise=0.04, seed=seed)
    assert model.search().ranges() == [(SIZES[-1], BUILT_IN)]


@pytest.mark.parametrize("seed", range(5))
def test_a_real_lead_of_an_eighth_does(seed):
    model = Model({"a": lambda size: 1, "b": lambda size: 1.125}, "b", noise=0.04, seed=seed)
    assert model.search().ranges() == [(SIZES[-1], "a")]


def test_a_lead_that_does_not_repeat_is_ignored():
    model = Model({"a": lambda size: 0.9 if len(model.entries) == 1 else 1.1, "b": lambda size: 1}, "b")
    assert model.search().ranges() == [(SIZES[-1], BUILT_IN)]


def test_a_lead_counts_only_beyond_what_the_built_in_choice_differs_from_itself():
    for control, choice in ((1.1, "a"), (1.3, BUILT_IN), (0.7, BUILT_IN)):
        assert Timings({"a": [0.8] * 5, "b": [1.0] * 5, CONTROL: [control] * 5}, "b").choose() == choice


def test_only_the_sizes_with_a_clear_lead_get_a_rule_and_a_gain():
    findings = Model({"a": lambda size: 0.5 if 64 <= size <= 128 else 0.97, "b": lambda size: 1}, "b").search()
    assert findings.ranges() == [(56, BUILT_IN), (128, "a"), (SIZES[-1], BUILT_IN)]
    assert findings.gains[BUILT_IN] == pytest.approx([1] * 3 + [2] * 2 + [1] * 15)


@pytest.mark.parametrize(("races", "settled"), [(5, []), (2 * len(SIZES), []), (2 * len(SIZES) + 3, [(32, "a")])])
def test_a_size_needs_three_passes_however_large_the_lead(races, settled):
    assert Model({"a": lambda size: 1}, races=races).search().ranges() == settled


def test_a_built_in_choice_that_is_wrong_loses_even_to_a_slower_one():
    model = Model({"a": lambda size: 1.2, "b": lambda size: 1}, "b")
    model.wrong["b"] = 64
    assert model.search().ranges() == [(SIZES[-1], "a")]


@pytest.mark.parametrize(
    ("control", "waited", "words"), [(1.05, 0.1, None), (1.0, 0.5, "50% of the time"), (0.8, 0.0, "differed by 25%")]
)
def test_either_kind_of_noise_makes_a_machine_too_busy(control, waited, words):
    noise = Noise()
    for ratio in (control, control, 9.0):
        noise.note(Timings({"b": [1.0] * 3, CONTROL: [ratio] * 3}, "b"), 1.0, waited)
    assert words in noise.complaint() if words else noise.complaint() is None


def test_a_spell_as_long_as_a_whole_pass_does_not_decide():
    model = Model({"a": lambda size: 3 if len(model.entries) <= len(SIZES) else 0.5, "b": lambda size: 1}, "b")
    assert model.search().ranges() == [(SIZES[-1], "a")]


def test_one_disturbed_race_does_not_cost_an_algorithm_the_larger_sizes():
    model = Model({"a": lambda size: 100 if len(model.entries) == 15 else 0.5, "b": lambda size: 1})
    assert model.search().ranges() == [(SIZES[-1], "a")]


def test_a_size_that_is_decided_twice_is_not_raced_again():
    model = Model({"a": lambda size: 1, "b": lambda size: 1.1 if size == 64 else 2, "c": lambda size: 3}, "a")
    model.search(repeats=3)
    assert model.entries[2 * len(SIZES) :] == [(64, {"b"})] * 2


def test_a_slow_start_is_forgiven_but_a_poor_bandwidth_is_not():
    model = Model({"latency": lambda size: 1 + size / 100, "bandwidth": lambda size: 50 + size / 10_000})
    assert [name for _, name in model.search().ranges()] == ["latency", "bandwidth"]
    assert model.entries[len(SIZES) - 1] == (SIZES[-1], {"bandwidth"})


def test_with_few_rounds_only_a_lead_in_every_one_counts():
    for old, choice in (([9.0, 1.0, 9.0], BUILT_IN), ([1.2] * 2, BUILT_IN), ([1.2] * 3, "new")):
        assert Timings({"old": old, CONTROL: old, "new": [1.0] * 3}, "old").choose() == choice


def test_a_candidate_that_was_dropped_is_not_the_best():
    assert Timings({"dropped": [1.0], "kept": [2.0, 2.0, 2.0], LIBRARY: [0.1, 0.1, 0.1]}, "kept").best() == "kept"


def test_one_choice_for_all_sizes_weighs_every_size():
    costs = {"a": lambda size: 1 if size < 64 else 3, "b": lambda size: 2}
    assert Model(costs, "a").search(Search.for_all_sizes).ranges() == [(SIZES[-1], "b")]
    assert Model(costs, "b").search(Search.for_all_sizes).ranges() == [(SIZES[-1], BUILT_IN)]
    assert Model(costs, races=3).search(Search.for_all_sizes).ranges() == []


def test_when_time_runs_out_the_rules_end_where_the_measurements_do():
    findings = Model({"a": lambda size: 1}, races=2 * len(SIZES) + 3).search()
    found = rules.from_findings(findings, "bcast", Topology.regular(2), (8, 32), [])
    assert found == [Rule("bcast", "a", 0, 32, 2, 2, "one", "host")]


def test_a_full_sweep_leaves_no_size_out():
    findings = Findings({8: "a", 96: "a", 128: "b", SIZES[-1]: "b"})
    assert rules.from_findings(findings, "bcast", Topology.regular(8, 4), rules.SIZES, []) == [
        Rule("bcast", "a", 0, 96, 5, 8, "many", "host"),
        Rule("bcast", "b", 97, None, 5, 8, "many", "host"),
    ]


def test_rules_leave_other_measurements_in_force():
    known = [Rule("bcast", "x", max_ranks=6, nodes="one"), Rule("reduce", "x", max_ranks=7, nodes="one")]
    (rule,) = rules.from_findings(Findings({1024: "a", 2048: "a"}), "bcast", Topology.regular(8), (1024, 2048), known)
    assert (rule.min_ranks, rule.max_ranks, rule.min_bytes, rule.max_bytes) == (7, 8, 1024, 2048)


def test_rank_counts_are_powers_of_two_a_node_and_the_job():
    assert rules.rank_counts(Topology.regular(18, 6)) == [2, 4, 6, 8, 16, 18]
    assert rules.rank_counts(Topology.regular(2, 1)) == [2]

"""The cases of the cuda_*.py programs: on the stand-in driver, and with the mark `gpu` on real devices."""

import shutil
import sys

import pytest
from cuda_kit import real_gpus, stand_in  # noqa: F401
from launch import TESTS, mpiexec, run

ANYWHERE = [
    "every_algorithm_gives_numpys_result",
    "the_table_prefers_what_suits_the_gpus",
    "a_forced_algorithm_says_why_it_cannot_run",
    "wrong_buffers_are_refused_as_on_the_host",
    "every_form_of_buffer_means_what_it_does_on_the_host",
    "the_other_calls_are_staged",
    "every_collective_takes_device_buffers",
    "ranks_may_mix_host_and_device_buffers",
    "calls_that_are_always_staged_meet_those_on_host_buffers",
    "ranks_that_disagree_get_an_error",
    "calls_follow_the_stream_that_fills_the_input",
    "a_result_is_complete_on_return_if_mpi_promises_it_or_the_stream_is_a_guess",
    "memory_may_be_freed_after_any_call",
    "an_array_that_is_used_again_is_not_copied",
    "memory_of_an_async_pool_goes_through_scratch",
    "nonblocking_calls_see_the_results_of_those_before",
    "a_nonblocking_calls_arguments_are_read_once",
    "communicators_leave_no_memory_behind",
]
LONG = ["large_buffers_go_in_chunks", "kernels_follow_numpy_for_every_type"]
SEPARATE = [
    "flagged_kernels_leave_the_host_free_and_replay_in_graphs",
    "nonblocking_calls_may_start_in_any_order",
    "mpis_nonblocking_calls_may_be_posted_in_any_order",
]
THREADS = [
    "threads_may_come_in_any_order",
    "a_thread_does_not_wait_for_anothers_nonblocking_calls",
    "one_rank_may_use_threads_where_the_others_use_none",
    "kernels_on_two_streams_run_in_one_order",
]
NODES = "nodes_are_joined_by_nccl_or_staging"
# The faults of a job, by its GPUs. Some leave the process unfit for more.
FAULTS = {
    "NCCL": (
        2,
        "only_a_rank_that_launches_a_kernel_compiles_it",
        "waiting_for_nccl_keeps_mpi_going",
        "nccl_gives_up_on_a_rank_that_stays_away",
        "nccl_gives_up_on_a_kernel_that_stays_away",
        "nccl_can_be_interrupted",
        "an_error_inside_nccl_is_raised",
        "nccl_notices_a_peer_that_fails_before_its_launch",
        "nccl_gives_up_on_its_own_set_up",
        "a_result_that_nccl_never_wrote_cannot_be_used",
    ),
    "one GPU": (
        1,
        "only_a_rank_that_launches_a_kernel_compiles_it",
        "an_error_on_one_rank_reaches_the_others",
        "a_failed_compilation_falls_back_on_all_ranks",
        "a_cuda_aware_library_gets_device_pointers",
    ),
    "no IPC or NCCL": (2, "a_failed_set_up_falls_back_on_all_ranks"),
    "no CuPy": (2, "staging_needs_no_cupy_and_says_once_what_is_missing"),
}
# Ranks as streams wait for each other, so no launch may wait for a module to load or for a queue of its own.
STREAMS = {"CUDA_MODULE_LOADING": "EAGER", "CUDA_DEVICE_MAX_CONNECTIONS": 32}
on_stand_in = pytest.mark.usefixtures("stand_in")


def run_cases(ranks, gpus, cases, program="cuda_cases.py"):
    mpiexec(ranks, TESTS / "cuda" / program, *cases, env={"TEST_GPUS": gpus, "FAKE_CUDA_GPUS": gpus}, timeout=400)


def run_streams(argument, *tool):
    done = run([*tool, sys.executable, TESTS / "cuda" / "cuda_streams.py", argument], env=STREAMS, timeout=400)
    assert done.returncode == 0 and "passed" in done.stdout, done.stdout


@on_stand_in
@pytest.mark.parametrize(
    ("ranks", "gpus", "cases"),
    [
        pytest.param(2, 1, [*ANYWHERE[:-1], *LONG], id="one GPU", marks=pytest.mark.slow),
        pytest.param(3, 3, [*ANYWHERE, *SEPARATE, NODES], id="a GPU each"),
        pytest.param(
            4, 2, [ANYWHERE[0], ANYWHERE[7], *ANYWHERE[12:], NODES], id="two to a GPU", marks=pytest.mark.slow
        ),
        pytest.param(3, 3, THREADS, id="threads"),
        pytest.param(4, 4, [*ANYWHERE, *LONG, *SEPARATE, NODES], id="four GPUs", marks=pytest.mark.slow),
    ],
)
def test_on_the_stand_in(ranks, gpus, cases):
    run_cases(ranks, gpus, cases)


@on_stand_in
@pytest.mark.parametrize("job", FAULTS)
def test_faults_on_the_stand_in(job):
    run_cases(2, FAULTS[job][0], FAULTS[job][1:], "cuda_faults.py")


@on_stand_in
@pytest.mark.parametrize("argument", [3, "packet", "two_shot", pytest.param(8, marks=pytest.mark.slow)])
def test_flagged_kernels_as_host_threads(argument):
    run_streams(argument)


@pytest.mark.gpu
@pytest.mark.parametrize("cases", [ANYWHERE, LONG, ["torch_tensors_are_buffers"]], ids=["short", "long", "torch"])
@pytest.mark.parametrize("ranks", [2, 4, 8])
def test_processes_on_one_gpu(ranks, cases):
    if "torch" in cases[0]:
        pytest.importorskip("torch")
    run_cases(ranks, 1, [*cases, *[NODES] * (ranks == 4 and cases is LONG)])


@pytest.mark.gpu
@pytest.mark.parametrize("ranks", [2, 4, 8])
def test_a_gpu_for_each_process(ranks):
    if real_gpus() < ranks:
        pytest.skip(f"needs {ranks} GPUs; found {real_gpus()}")
    run_cases(ranks, ranks, [*ANYWHERE, *LONG, *SEPARATE, *THREADS, *[NODES] * (ranks > 2)])


@pytest.mark.gpu
@pytest.mark.parametrize("argument", [2, 4, 8, "packet", "two_shot"])
def test_flagged_kernels_as_streams(argument):
    run_streams(argument)


@pytest.mark.gpu
def test_flagged_kernels_under_compute_sanitizer():
    tool = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path="/usr/local/cuda/bin")
    if tool is None:
        pytest.skip("needs compute-sanitizer")
    sanitized = [tool, "--tool", "memcheck", "--error-exitcode", "1", "--report-api-errors", "no"]
    if "not supported" in run([*sanitized, sys.executable, "-c", "import cupy; cupy.empty(1)"], timeout=200).stdout:
        pytest.skip("compute-sanitizer doesn't support this device")
    run_streams(2, *sanitized)

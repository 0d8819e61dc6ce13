"""The torch.distributed backend, under both launchers. The scenarios are in torch_job.py."""

import functools
import importlib.util
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from launch import TESTS, launcher, run

pytestmark = pytest.mark.skipif(importlib.util.find_spec("torch") is None, reason="needs torch")

EVERYWHERE = ("collectives", "uneven_sizes_and_ops", "messages", "subgroups", "ddp_and_fsdp_as_gloo")
ON_ONE_NODE = (
    *EVERYWHERE,
    *(
        "order_and_futures",
        "a_future_does_not_wait_for_later_calls",
        "a_plain_call_is_no_task",
        "a_future_knows_its_gpus",
    ),
    *("interface_as_gloo", "joins_as_one_process", "failures_are_named"),
)
ON_A_GPU = ("collectives_on_a_gpu", "ddp_and_fsdp_on_a_gpu")
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
JOBS = {
    "mpiexec": (
        {},
        (
            *ON_ONE_NODE,
            "timeouts_are_named",
            "ranks_may_start_a_call_differently",
            "parameters_in_acoll_join",
            "starting_again",
        ),
    ),
    "torchrun": ({}, (*ON_ONE_NODE, "what_torchs_tools_ask", "starting_again")),
    "two nodes, one thread": ({"ACOLL_RANKS_PER_NODE": 2, "MPI4PY_RC_THREAD_LEVEL": "serialized"}, EVERYWHERE),
}


def start(job, ranks, *arguments, env=None):
    command = [*TORCHRUN, f"--nproc-per-node={ranks}"] if job == "torchrun" else [*launcher(ranks), sys.executable]
    return run([*command, *arguments], env={"GLOO_SOCKET_IFNAME": "lo"} | (env or {}), timeout=240)


@functools.cache
def outcome(job):
    env, scenarios = JOBS[job]
    with tempfile.TemporaryDirectory() as folder:
        runner = [] if job == "torchrun" else ["-m", "mpi4py"]
        done = start(
            job,
            2 if job == "torchrun" else 3,
            *runner,
            TESTS / "torch_backend" / "torch_job.py",
            folder,
            *scenarios,
            env=env,
        )
        return done, os.listdir(folder)


def case(job, *more):
    return pytest.param(job, *more, marks=[pytest.mark.slow] * (job not in ("mpiexec", "torchrun")))


@pytest.mark.parametrize(("job", "scenario"), [case(job, scenario) for job in JOBS for scenario in JOBS[job][1]])
def test_scenario(job, scenario):
    done, passed = outcome(job)
    assert scenario in passed, done.stdout


@pytest.mark.parametrize("job", [case(job) for job in JOBS])
def test_clean_shutdown(job):
    done, _ = outcome(job)
    assert done.returncode == 0 and "Traceback" not in done.stdout, done.stdout


@pytest.mark.parametrize("job", ["mpiexec", pytest.param("torchrun", marks=pytest.mark.slow)])
def test_a_peer_that_exits_is_named(job, tmp_path):
    done = start(job, 2, TESTS / "torch_backend" / "torch_job.py", tmp_path, "a_peer_exits")
    assert done.returncode == 0 and "the loss was reported" in done.stdout, done.stdout


@pytest.mark.slow
def test_torchrun_restarts_the_job_wherever_a_worker_fails():
    done = start("torchrun", 2, "--max-restarts=4", TESTS / "torch_backend" / "restarted_job.py")
    assert done.returncode == 0 and "attempt 4 got 9" in done.stdout, done.stdout


@pytest.mark.parametrize("job", ["mpiexec", "torchrun"])
def test_the_example(job):
    done, _ = outcome(job)
    assert done.returncode == 0 and "weights [1.0, -2.0, 3.0]" in done.stdout, done.stdout


def test_ranks_meet_whoever_came_to_the_attempts_before():
    import torch.distributed as dist

    from acollpy.torch_backend.meeting import Meeting

    def attempt(ranks, size, seconds):
        store.set_timeout(timedelta(seconds=seconds))
        with ThreadPoolExecutor(size) as threads:
            return [threads.submit(lambda k=rank: Meeting(store, k, size).allgather((ranks, k))) for rank in ranks]

    store = dist.HashStore()
    for failed, ranks in [([0], [1, 0]), ([1, 2], [0, 1, 2]), ([0, 2], [2, 1, 0]), ([3], [0, 1])]:
        errors = [future.exception() for future in attempt(failed, 4, 0.1)]
        assert all(errors) and (failed[0] or "of the group's 4 ranks have arrived" in str(errors[0])), errors
        for future in attempt(ranks, len(ranks), 20):
            assert future.result() == [(ranks, rank) for rank in sorted(ranks)]


def test_importing_acoll_first_registers_the_backend():
    source = """if True:
        import sys, acoll
        assert "torch" not in sys.modules
        import torch.distributed as dist
        assert "mpi4py.MPI" not in sys.modules
        dist.init_process_group("acoll", store=dist.HashStore(), rank=0, world_size=1)
        dist.barrier()
        print(dist.group.WORLD.name())
        dist.destroy_process_group()
    """
    done = run([sys.executable, "-c", source], env={"TORCH_DEVICE_BACKEND_AUTOLOAD": 0})
    assert done.returncode == 0 and "acoll" in done.stdout.split(), done.stdout


@pytest.mark.gpu
@pytest.mark.parametrize("job", ["mpiexec", "torchrun"])
def test_cuda_tensors(job, tmp_path):
    if not pytest.importorskip("torch").version.cuda:
        pytest.skip("needs a CUDA build of torch")
    done = start(job, 2, TESTS / "torch_backend" / "torch_job.py", tmp_path, *ON_A_GPU)
    assert done.returncode == 0 and set(os.listdir(tmp_path)) == set(ON_A_GPU), done.stdout

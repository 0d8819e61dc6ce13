"""A Kubeflow MPIJob that runs a command line of train.py in the image of the Dockerfile beside it."""

import json
import os
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

HOME = Path("/acoll")
RESULTS = Path("results")  # Where the volume is, seen from HOME. The default --data is there too.
RESTARTS = 20


def _checkpoint(given: Path | None) -> Path:
    """Only a file on the volume outlives its pod."""
    if given is None:
        return RESULTS / "checkpoint.npz"
    if HOME / RESULTS in Path(os.path.normpath(HOME / given)).parents:
        return given
    print(f"{given} is not on the volume: the job's checkpoint is {RESULTS / given.name}", file=sys.stderr)
    return RESULTS / given.name


def _replicas(count: int, container: dict[str, Any], **pod: object) -> dict[str, Any]:
    return {"replicas": count, "restartPolicy": "OnFailure", "template": {"spec": {"containers": [container], **pod}}}


def manifest(options: Namespace) -> str:
    """As JSON, which is YAML too, and in which no argument can pass for a number or a boolean."""
    ranks = options.workers + (0 if options.way == "sync" else options.servers)
    words = [*(word for word in options.words if word != "--"), "--checkpoint", str(_checkpoint(options.checkpoint))]
    launcher = {
        "name": "launcher",
        "image": options.image,
        "workingDir": str(HOME),
        "command": ["mpiexec", "--allow-run-as-root", "--bind-to", "none", "-n", str(ranks)],
        "args": ["python", "examples/elastic/train.py", *map(_literal, words)],
    }
    # With no command, the operator has it run sshd, through which mpiexec starts a rank.
    rank = {
        "name": "rank",
        "image": options.image,
        "volumeMounts": [{"name": "results", "mountPath": str(HOME / RESULTS)}],
    }
    volume = {"name": "results", "persistentVolumeClaim": {"claimName": options.volume}}
    spec = {
        "mpiImplementation": "OpenMPI",
        "slotsPerWorker": 1,
        "launcherCreationPolicy": "WaitForWorkersReady",
        "runPolicy": {"backoffLimit": RESTARTS, "cleanPodPolicy": "Running"},
        "mpiReplicaSpecs": {"Launcher": _replicas(1, launcher), "Worker": _replicas(ranks, rank, volumes=[volume])},
    }
    job = {"apiVersion": "kubeflow.org/v2beta1", "kind": "MPIJob", "metadata": {"name": "elastic"}, "spec": spec}
    return json.dumps(job, indent=2, ensure_ascii=False)


def _literal(word: str) -> str:
    """Kubernetes expands $(NAME), and mpiexec takes a lone colon, which can only be a path, for a second program."""
    return "./:" if word == ":" else word.replace("$", "$$")

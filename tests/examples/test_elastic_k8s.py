"""The MPIJob that examples/elastic prints."""

import json
import re
import sys
from pathlib import Path

import jsonschema
import pytest
from launch import run

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT))

from examples.elastic import k8s  # noqa: E402
from examples.elastic.options import parse  # noqa: E402

RUNNER = ["--runner", "k8s", "--workers", "4", "--image", "trainer:1"]


def fields(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def replicas(count):
    return fields(replicas=count, restartPolicy={"enum": ["Never", "OnFailure"]}, template=fields(spec={}))


# The fields that we set, as pkg/apis/kubeflow/v2beta1/types.go and validation/validation.go of kubeflow/mpi-operator
# name and restrict them.
COUNT = {"type": "integer", "minimum": 1}
MPIJOB = fields(
    apiVersion={"const": "kubeflow.org/v2beta1"},
    kind={"const": "MPIJob"},
    metadata=fields(name={"pattern": "^[a-z]([-a-z0-9]{0,40}[a-z0-9])?$"}),
    spec=fields(
        slotsPerWorker=COUNT,
        mpiImplementation={"enum": ["OpenMPI", "Intel", "MPICH"]},
        launcherCreationPolicy={"enum": ["AtStartup", "WaitForWorkersReady"]},
        runPolicy=fields(backoffLimit=COUNT, cleanPodPolicy={"enum": ["None", "Running", "All"]}),
        mpiReplicaSpecs=fields(Launcher=replicas({"const": 1}), Worker=replicas(COUNT)),
    ),
)


def roles(*words):
    return json.loads(k8s.manifest(parse([*RUNNER, *words])))["spec"]["mpiReplicaSpecs"]


def container(role):
    [only] = role["template"]["spec"]["containers"]
    return only


def arguments(*words):
    """What train.py gets in the pod, where Kubernetes has expanded its variables."""
    expand = re.compile(r"\$\$|\$\(.*?\)")
    args = container(roles(*words)["Launcher"])["args"][2:]
    return [expand.sub(lambda found: "$" if found[0] == "$$" else "expanded", word) for word in args]


def test_the_command_prints_only_a_job_with_the_operators_fields(tmp_path):
    done = run([sys.executable, ROOT / "examples/elastic/train.py", "ps", "--servers", 2, *RUNNER], cwd=tmp_path)
    jsonschema.validate(json.loads(done.stdout), MPIJOB)
    assert (done.returncode, list(tmp_path.iterdir())) == (0, [])


@pytest.mark.parametrize(("flags", "ranks"), [("sync", 4), ("swamp", 5), ("ps --servers 3", 7)])
def test_each_server_and_worker_has_a_pod_that_restarts(flags, ranks):
    launcher, worker = roles(*flags.split()).values()
    assert (container(launcher)["command"][-2:], worker["replicas"]) == (["-n", str(ranks)], ranks)
    assert {(role["restartPolicy"], container(role)["image"]) for role in (launcher, worker)} == {
        ("OnFailure", "trainer:1")
    }


@pytest.mark.parametrize("text", ["a b; `c` > 'd' \"e\"", "$(HOME) $$ $x $", "no", "1e3", "x: [\n#é😀", "-5"])
def test_arguments_reach_the_pod_as_typed(text):
    words = ["--model", text, "ps", f"--json={text}", "--lr", "1e-3", "--checkpoint-every", "7"]
    assert arguments(*words, "--work=2", "--volume", "mine") == [*words, "--checkpoint", "results/checkpoint.npz"]


def test_a_colon_does_not_start_a_second_program():
    words = arguments("ps", "--json", ":")
    assert ":" not in words
    assert parse(words).json == Path(":")


@pytest.mark.parametrize(
    ("given", "used"),
    [("results/a/b.npz", "results/a/b.npz"), ("b", "results/b"), ("/x/b", "results/b"), ("results/../b", "results/b")],
)
def test_the_checkpoint_and_the_data_are_on_the_volume(capsys, given, used):
    options = parse(arguments("ps", "--checkpoint", given))
    assert (options.checkpoint, options.runner) == (Path(used), "local")
    assert (used in capsys.readouterr().err) == (given != used)
    launcher, worker = roles("ps", "--volume", "mine").values()
    [mount], [volume] = container(worker)["volumeMounts"], worker["template"]["spec"]["volumes"]
    assert volume == {"name": mount["name"], "persistentVolumeClaim": {"claimName": "mine"}}
    home = container(launcher)["workingDir"]
    assert f"WORKDIR {home}\n" in (ROOT / "examples/elastic/Dockerfile").read_text()
    assert all(Path(home, path).is_relative_to(mount["mountPath"]) for path in (options.checkpoint, options.data))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("ps --runner k8s --workers 2", "needs --workers and --image"),
        ("ps --workers 2", "are for --runner k8s"),
        ("sync --servers 2", "sync has no servers"),
    ],
)
def test_flags_that_do_not_go_together_are_explained(capsys, flags, message):
    with pytest.raises(SystemExit):
        parse(flags.split())
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_the_pods_fit_the_strict_schema_of_kubernetes():
    import kubernetes_validate

    def check(spec):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, "spec": spec}
        kubernetes_validate.validate(pod, "1.37", strict=True)

    for role in roles("ps").values():
        check(spec := role["template"]["spec"] | {"restartPolicy": role["restartPolicy"]})
        with pytest.raises(kubernetes_validate.ValidationError):
            check(spec | {"volume": []})

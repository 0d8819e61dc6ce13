"""The command line."""

import argparse
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

DEFAULTS = {"epochs": (20, 10), "lr": (0.6, 0.1), "task_timeout": (1.0, 30.0)}  # Without --model, and with it.


def _by_model(name: str, text: str) -> dict[str, Any]:
    return {"default": argparse.SUPPRESS, "help": "{} (default: {}, or {} with --model)".format(text, *DEFAULTS[name])}


def _number(kind: type, least: float, most: float = math.inf) -> Callable[[str], float]:
    def number(text: str) -> float:
        value: float = kind(text)
        if not (least <= value <= most and math.isfinite(value)):
            raise argparse.ArgumentTypeError(f"{text} is not between {least} and {most}")
        return value

    number.__name__ = kind.__name__  # argparse puts it in its messages.
    return number


def parse(arguments: Sequence[str] | None = None) -> argparse.Namespace:
    count, amount, share = _number(int, 1), _number(float, 0), _number(float, 0, 1)
    parser = argparse.ArgumentParser(
        description="Trains a classifier on MNIST. Start it with mpiexec; in ps and swamp, the first ranks serve.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("way", choices=["sync", "ps", "swamp"])
    add("--model", type=Path, help="Python file that defines a torch or Keras model; without it, the built-in one")
    add("--data", type=Path, default=Path("results/mnist"), help="folder of RecordIO files, filled if new")
    add(
        "--epochs", type=count, default=argparse.SUPPRESS, help="passes over the data (default: 20, or 10 with --model)"
    )
    add("--lr", type=amount, **_by_model("lr", "learning rate"))
    add("--seed", type=_number(int, 0), default=0, help="for the first weights, the tasks and the pulls")
    add("--target", type=share, default=0.9, help="the validation accuracy whose time is reported")
    add("--checkpoint", type=Path, help="file to save to, and to resume from if it exists")
    add("--checkpoint-every", type=count, default=200, help="tasks between checkpoints")
    add("--json", type=Path, help="file for the run's whole record")
    add("--plot", type=Path, help="image file for each worker's loss against time")

    add = parser.add_argument_group("ps and swamp").add_argument
    add("--servers", type=count, default=1, help="ranks over which the shared model is partitioned")
    add("--task-timeout", type=amount, **_by_model("task_timeout", "seconds until a worker's tasks go to another"))

    add = parser.add_argument_group("ps").add_argument
    add("--no-staleness-rule", action="store_true", help="apply every gradient with the whole learning rate")
    add("--max-staleness", type=count, help="drop a gradient that is staler, and re-queue its task")

    add = parser.add_argument_group("swamp").add_argument
    add("--local-steps", type=count, default=5, help="steps that a worker takes on its own")
    add("--momentum", type=share, default=0.7, help="of each worker's own steps")
    add("--pull-probability", type=share, default=0.5, help="chance that a worker then pulls the server's model")
    add("--average", action="store_true", help="average a pulled model with the worker's, instead of replacing it")

    add = parser.add_argument_group("simulated trouble").add_argument
    add("--step-ms", type=amount, default=0.0, help="every worker sleeps this long in each step")
    add("--slow-ms", type=amount, default=0.0, help="the last worker sleeps this much longer")
    add("--stall", type=amount, default=0.0, help="the last worker sleeps this many seconds in its first step")
    add("--die-after", type=count, help="the last worker is killed after this many steps")

    # argparse takes any unique prefix of a flag. These two stay what they were without --servers and --model.
    add("--se", dest="seed", type=_number(int, 0), help=argparse.SUPPRESS)
    add("--mo", dest="momentum", type=share, help=argparse.SUPPRESS)

    _add_runner(parser)
    options = parser.parse_args(arguments)
    for name, (built_in, own) in DEFAULTS.items():
        vars(options).setdefault(name, own if options.model else built_in)
    if options.way == "sync" and options.servers > 1:
        parser.error("sync has no servers: --servers is for ps and swamp")
    if options.runner == "k8s":
        if not (options.workers and options.image):
            parser.error("--runner k8s needs --workers and --image")
        runner = argparse.ArgumentParser(add_help=False)
        _add_runner(runner)
        runner.add_argument("--checkpoint")
        _, options.words = runner.parse_known_args(arguments)  # The rest, as it was typed.
    elif options.workers or options.image:
        parser.error("--workers and --image are for --runner k8s. Here, mpiexec -n sets the number of ranks.")
    return options


def _add_runner(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("Kubernetes").add_argument
    add("--runner", choices=["local", "k8s"], default="local", help="k8s prints an MPIJob instead of training")
    add("--workers", type=_number(int, 1), help="pods that compute; each server has a pod besides")
    add("--image", help="container image, built from the Dockerfile beside this program")
    add("--volume", default="elastic", help="PersistentVolumeClaim for the checkpoint and the data")

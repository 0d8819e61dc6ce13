"""Finds the model in a user's Python file."""

import inspect
import os
import sys
import traceback
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from .mnist import CLASSES, Batch
from .model import Model


def load(path: Path, seed: int, sample: Batch) -> Model:
    module = _run(path, seed)
    found = [(name, one, kind) for kind in _imported_kinds() for name, one in _models(module, kind).items()]
    if not found:
        raise ValueError(
            f"{path} defines no model. It needs a torch.nn.Module or a keras.Model with weights to train: "
            "an instance, as in `model = Net(64)`, or a class that takes no arguments."
        )
    if len(found) > 1:
        names = ", ".join(name for name, _, _ in found)
        raise ValueError(f"{path} defines several models: {names}. Make an instance of just one.")
    [(name, one, kind)] = found
    try:
        return Model(kind(one), sample)
    except Exception as error:
        raise ValueError(
            f"{path}: {name} failed a trial step, in which it must turn images of shape {kind.INPUT} "
            f"into {CLASSES} scores each: {error}"
        ) from None


def _run(path: Path, seed: int) -> ModuleType:
    source = path.read_bytes()
    module = sys.modules["user_model"] = ModuleType("user_model")
    module.__file__ = str(path)
    sys.path.insert(0, str(path.resolve().parent))  # As for a script, so that it can import its neighbours.
    os.environ.setdefault("KERAS_BACKEND", "tensorflow")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    try:
        code = compile(source, path, "exec")
        # An instance draws its first weights as the file runs, so its framework is imported and seeded before.
        mentioned = {word for name in code.co_names for word in name.split(".")}
        if "torch" in mentioned:
            import_module("torch").manual_seed(seed)
        if "keras" in mentioned:
            import_module("keras").utils.set_random_seed(seed)
        exec(code, vars(module))
    except (Exception, SystemExit):
        raise ValueError(f"{path} doesn't run:\n{traceback.format_exc()}") from None
    return module


def _imported_kinds() -> list[Any]:
    kinds: list[Any] = []
    if "torch" in sys.modules:
        from .torch_network import TorchNetwork

        kinds.append(TorchNetwork)
    if "keras" in sys.modules:
        from .keras_network import KerasNetwork

        kinds.append(KerasNetwork)
    return kinds


def _models(module: ModuleType, kind: Any) -> dict[str, object]:
    """The file's instances, or else one of each of its classes. Those that are part of another don't count."""
    names = {id(one): name for name, one in vars(module).items()}
    things = {name: vars(module)[name] for name in names.values()}
    if instances := {
        name: one for name, one in things.items() if isinstance(one, kind.BASE) and kind.is_trainable(one)
    }:
        parts = {id(part) for one in instances.values() for part in kind.parts(one)}
        return {name: one for name, one in instances.items() if id(one) not in parts}
    own = {name: one for name, one in things.items() if inspect.isclass(one) and one.__module__ == module.__name__}
    made = {name: one() for name, one in own.items() if issubclass(one, kind.BASE) and _takes_nothing(one)}
    inner = {type(part) for one in made.values() for part in kind.parts(one)}
    return {name: one for name, one in made.items() if type(one) not in inner and kind.is_trainable(one)}


def _takes_nothing(kind: Any) -> bool:
    try:
        inspect.signature(kind.__init__).bind("self")
    except TypeError:
        return False
    return True

"""What a job needs in order to go on: the model, and which tasks are in it. It suits any number of ranks."""

import os
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from .layout import Floats, Layout


@dataclass
class State:
    weights: Floats
    fingerprint: int  # Of the training files, without which the tasks' numbers mean nothing.
    version: int = 0  # How often the weights have changed.
    done: list[int] = field(default_factory=list)


def save(path: Path, state: State, layout: Layout) -> None:
    """A job that dies in here leaves the previous checkpoint whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(path.name + ".part")
    arrays = vars(state).copy()
    arrays |= layout.tensors(arrays.pop("weights"))
    with draft.open("wb") as file:
        np.savez(file, **arrays)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def load(path: Path, fingerprint: int, layout: Layout) -> State:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as saved:
            tensors = {name: saved[name] for name in saved if name.startswith("weights")}
            for name in sorted(tensors.keys() | layout.shapes.keys()):
                here, wanted = tensors[name].shape if name in tensors else "absent", layout.shapes.get(name, "absent")
                if here != wanted:
                    raise ValueError(f"{name} is {here} in the file, and {wanted} in the model")
            state = State(
                layout.vector(tensors), int(saved["fingerprint"]), int(saved["version"]), saved["done"].tolist()
            )
    except (zipfile.BadZipFile, EOFError, KeyError, ValueError) as error:
        raise ValueError(f"{path} is not a whole checkpoint of this model: {error}") from None
    if state.fingerprint != fingerprint:
        raise ValueError(f"{path} was made from other training files. Give those as --data, or name a new checkpoint.")
    return state

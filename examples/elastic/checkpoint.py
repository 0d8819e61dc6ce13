"""What a job needs in order to go on: the model, and which tasks are in it. Nothing here depends on the workers."""

import os
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from . import model


@dataclass
class State:
    weights: model.Floats
    fingerprint: int  # Of the training files, without which the tasks' numbers mean nothing.
    version: int = 0  # How often the weights have changed.
    done: list[int] = field(default_factory=list)


def save(path: Path, state: State) -> None:
    """A job that dies in here leaves the previous checkpoint whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(path.name + ".part")
    with draft.open("wb") as file:
        np.savez(file, **vars(state))
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def load(path: Path, fingerprint: int) -> State:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as saved:
            weights = saved["weights"].astype(np.float32).reshape(model.SIZE)
            state = State(weights, int(saved["fingerprint"]), int(saved["version"]), saved["done"].tolist())
    except (zipfile.BadZipFile, EOFError, KeyError, ValueError) as error:
        raise ValueError(f"{path} is not a whole checkpoint of this model: {error}") from None
    if state.fingerprint != fingerprint:
        raise ValueError(f"{path} was made from other training files. Give those as --data, or name a new checkpoint.")
    return state

"""The functions of cext/python."""

from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeAlias, TypeVar

from mpi4py import MPI
from numpy.typing import NDArray

from acollpy._collectives import *  # noqa: F403
from acollpy.model.arguments import Arguments
from acollpy.runtime.context import Context

_Result = TypeVar("_Result")
_Side: TypeAlias = tuple[int, int, tuple[int, int, MPI.Datatype] | bool | None]

class Request:
    def test(self) -> bool: ...
    def wait(self, timeout: float | None = None) -> None: ...
    def _take_turn(self, task: Callable[[], object], /) -> None: ...

def address_of(comm: MPI.Comm | Context, /) -> int:
    """Of its `struct communicator`, or 0 if the library gets its calls. A local call."""

def exclude(comm: MPI.Comm, /) -> None: ...
def set_up(context: Context, exchange: int = 0, /) -> bool:
    """Wait for its calls in flight; the first time is collective. False if the library gets its calls after all."""

def duplicate(context: Context, /) -> bool:
    """Set it up, and give it a private communicator for the library's collectives."""

def drain(context: Context, /) -> bool: ...
def all_on_device(context: Context, /) -> bool: ...
def post_turn(context: Context, call: Arguments | None, in_library: bool, /) -> tuple[Request, Request | MPI.Request]:
    """Queue a turn. It comes with the request for the program, which is MPI's for a call of mpi4py's."""

def replay(comm: MPI.Comm | Context, arguments: Arguments, nonblocking: bool = False, /) -> Any: ...
def describe(
    arguments: Arguments, rank: int, size: int, /
) -> tuple[int, int, int, int, int, int, _Side | None, _Side | None] | None:
    """Refuse what the call would refuse, or return its block, element, op, root, sizes in tables and stats, and sides.

    A side is an address, its bytes of data, and how they lie: None if end to end, (count, displacement, datatype), or
    True for a strided array and for the v and w forms. No data is touched, so arrays may stand at device addresses.
    A GPU's own array gives None.
    """

def from_dlpack(capsule: object, name: str, /) -> NDArray[Any]: ...
def stand_in(name: str | None, original: object, /) -> Any:
    """What takes the place of a communicator's method, if acoll has one. Without a name it is a request's."""

def bypass(method: Callable[..., _Result], /, *args: Any, **kwargs: Any) -> _Result:
    """Call a method of mpi4py's, so that the library gets the calls that it makes."""

def start_messages(*facts: object) -> bool: ...
def message_method(name: str, original: object, /) -> Any: ...
def fast_loads(otherwise: Callable[..., Any], /) -> Callable[..., Any]: ...
def load_profile(path: bytes, /) -> None: ...
def start_profile() -> None: ...
def timed(name: str, function: Any, /) -> Any:
    """None if the profile doesn't time that name."""

def set_hooks(hooks: ModuleType | None, /) -> None: ...
def preload_rules() -> None: ...
def update_type(cls: type, members: dict[str, Any], /) -> None: ...
def memory_handler(automatic: bool, /) -> object: ...
def set_memory_handler(handler: object, /) -> object: ...

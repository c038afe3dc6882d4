"""Reading a JSON request in one pass, in Cython. Without it, Python gives the same results."""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fastproxy.dialects.request.kernel.tape import Tape

read_tape: Callable[[bytes], "Tape | None"]
try:
    from fastproxy.dialects.request.kernel.tape import read_tape
except ModuleNotFoundError:  # It has not been compiled.

    def read_tape(data: bytes) -> "Tape | None":
        return None

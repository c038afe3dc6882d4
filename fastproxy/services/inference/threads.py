"""Reading a large body in a thread."""

from collections.abc import Callable
from typing import TypeVar

from fastproxy.dialects.request.body import Body
from fastproxy.offload import give_way, is_huge_job, off_loop

Result = TypeVar("Result")


async def read_off_loop(body: Body, read: Callable[..., Result], *arguments: object) -> Result:
    def work() -> Result:
        try:
            return read(*arguments)
        finally:
            forget_if_huge(body)

    return await off_loop(body.size, work)


def forget_if_huge(body: Body) -> None:
    """Decoded, a body can take several times its size, which no limit on memory counts."""
    if is_huge_job():
        give_way()
        body.forget_decoded()

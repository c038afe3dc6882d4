"""The ways in which a hook's call ends early."""

from fastproxy.errors import Refusal


class Refuse(Exception):
    """Raise it from a hook to answer with an error, in the caller's dialect."""

    status = 403
    message = "a hook refused the request"

    def __init__(self, status: int, message: str) -> None:
        if not isinstance(status, int) or not 400 <= status <= 599:
            raise HookFailure("Refuse takes a status from 400 to 599")
        super().__init__(status, message)
        self.status = int(status)
        self.message = str(message).encode(errors="replace").decode()

    def as_refusal(self) -> Refusal:
        return Refusal(self.status, "refused_by_hook", self.message)


class UnreadableRequest(Refuse):
    """The caller's fault. As a hook's failure, it would let a caller have the hook skipped."""

    def as_refusal(self) -> Refusal:
        return Refusal(400, "invalid_json", self.message)


class HookFailure(Exception):
    """A hook has failed. Its text is fit for the log: it quotes no prompt and no secret."""


class HookTimeout(HookFailure):
    pass

"""The two kinds of error that are meant for people."""


class OperatorError(Exception):
    """A command cannot go on. Its text is shown as it is, without a traceback."""


class NewerFormat(OperatorError):
    def __init__(self, store: object, found: int, known: int) -> None:
        super().__init__(
            f"{store} has format {found}, and this release reads up to {known}; upgrade fastproxy"
        )


class Refusal(Exception):
    """The gateway's own error answer to a request. `code` is stable; `message` names the cause."""

    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        *,
        param: str | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.message = message
        self.param = param
        self.retry_after = retry_after

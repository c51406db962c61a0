"""What can go wrong with a call. No message here holds a key or any of a response body."""

from jc_pipeline.core.errors import JcpError


class ModelStopped(JcpError):
    """No further call can succeed for now: the endpoint is dead, the key is wrong or the money is spent."""


class KeyRefused(ModelStopped):
    pass


class CostLimitReached(ModelStopped):
    pass


class ModelUnavailable(JcpError):
    """A model's files are not here and cannot be downloaded."""


class CallFailed(Exception):
    """One call failed. Its cases are recorded with this message, and the run goes on."""


class TooLarge(CallFailed):
    def __init__(self) -> None:
        super().__init__("too long for the model")


class TooManyOptions(CallFailed):
    def __init__(self, limit: int) -> None:
        super().__init__(f"more than the {limit} options that the model takes")
        self.limit = limit


class Rejected(CallFailed):
    """A 4xx status. `hint` is the body in lower case, for an adapter to learn from and never to show."""

    def __init__(self, status: int, hint: str) -> None:
        super().__init__(f"HTTP {status}")
        self.status = status
        self.hint = hint

"""What can go wrong with a call. No message here holds a key or any of a response body."""

import re

from jc_pipeline.core.errors import JcpError

NO_SYSTEM_ROLE = re.compile(
    r"system (role|message|prompt)s? (is |are )?not (supported|allowed)|not support (the )?\W*system|"
    r"roles must alternate|only user and assistant roles|developer instruction is not enabled"
)
# Words of our own for what a refusal is about, since its text may not be shown.
_SUBJECTS = {
    "tool.call.parser": "the server was started without a tool-call parser",
    "v1/responses": "the model needs the Responses API for this",
    "tool.choice": "it objects to tool_choice",
    r"response_format|json_schema|output_config|text\.format": "it objects to the reply's schema",
    r"\btools?\b": "it objects to the tools",
    r"\bimages?\b": "it objects to images",
}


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


class OutOfTokens(CallFailed):
    def __init__(self) -> None:
        super().__init__("the model used up its tokens before it answered: raise max_tokens")


class TooManyOptions(CallFailed):
    def __init__(self, limit: int) -> None:
        super().__init__(f"more than the {limit} options that the model takes")
        self.limit = limit


class Rejected(CallFailed):
    """A firm refusal. `hint` is the body in lower case, for an adapter to learn from and never to show."""

    def __init__(self, status: int, hint: str) -> None:
        subject = next((f": {words}" for sign, words in _SUBJECTS.items() if re.search(sign, hint)), "")
        super().__init__(f"HTTP {status}{subject}")
        self.status = status
        self.hint = hint

"""One `Model` for each `api`, except the student, which is a layer above."""

from jc_pipeline.models.adapters.chat import ChatModel
from jc_pipeline.models.adapters.local import OnnxModel
from jc_pipeline.models.adapters.python import PythonModel
from jc_pipeline.models.adapters.typed import TypedModel
from jc_pipeline.models.model import Model
from jc_pipeline.models.settings import CHAT_APIS

ADAPTERS: dict[str, type[Model]] = {
    **dict.fromkeys(CHAT_APIS, ChatModel),
    "systemone": TypedModel,
    "decisions": TypedModel,
    "python": PythonModel,
    "local": OnnxModel,
}

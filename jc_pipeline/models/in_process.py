"""A model that computes in this process, on as many threads as its `concurrency` allows."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from jc_pipeline.core.questions import Response
from jc_pipeline.models.model import Keyed, Model, Setup, Work


class InProcessModel(Model):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._places = threading.Semaphore(self.settings.concurrency or 1)  # held during a call
        self._threads = ThreadPoolExecutor(self.settings.concurrency or 1, "jcp-model")

    async def arun(self, work: Work, item: Keyed) -> Response:
        in_thread = partial(asyncio.get_running_loop().run_in_executor, self._threads, self.run, work, item)
        return await self._once(item[1], in_thread)

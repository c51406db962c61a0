"""What the pages can change. Each writes the file that a command would, and the sensors do the rest."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from jc_pipeline.choices.review.reviewed import approved_ids, sync_choices
from jc_pipeline.core.errors import InputError
from jc_pipeline.report.queue import write_queue
from jc_pipeline.scan.review.queue import find_item, rule_on
from jc_pipeline.scan.review.rulings import Decision
from jc_pipeline.study.folder import Study
from jc_pipeline.study_page.approving import decide
from jc_pipeline.study_page.uploads import receive_export
from jc_pipeline.study_page.views import study_of

Form = TypeVar("Form")

_MOST_BYTES = 2**20


class Approvals(msgspec.Struct, forbid_unknown_fields=True):
    approve: list[str] = []
    reject: list[str] = []
    undecide: list[str] = []


class Finding(msgspec.Struct, forbid_unknown_fields=True):
    scan: str
    entry_id: str
    field_path: str
    entry_digest: str
    decision: Decision
    note: str = ""


def _endpoint(form: type[Form], change: Callable[[Study, Form], None]) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        body = b""
        async for chunk in request.stream():
            if len(body := body + chunk) > _MOST_BYTES:
                raise InputError("The request is over 1 MB.")
        try:
            given = msgspec.json.decode(body, type=form)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise InputError(f"The request cannot be read: {error}.") from None
        await run_in_threadpool(change, study_of(request), given)
        return JSONResponse({})

    return endpoint


def _approve(study: Study, given: Approvals) -> None:
    decide(study, given.approve, given.reject, given.undecide)
    if not approved_ids(study) and not study.is_locked("tables"):  # else a run follows, and does this
        sync_choices(study)
        study.publish()


def _rule(study: Study, given: Finding) -> None:
    item = find_item(study, given.entry_id, given.field_path, given.scan)
    if item.entry_digest != given.entry_digest:
        raise InputError("The entry has changed since this page was opened. Reload it, and look again.")
    rule_on(study, item, given.decision, given.note)
    write_queue(study)


approvals = _endpoint(Approvals, _approve)
rulings = _endpoint(Finding, _rule)


async def exports(request: Request) -> Response:
    file = await receive_export(study_of(request), request.query_params.get("name", ""), request.stream())
    return JSONResponse({"name": file.name})


def again(request: Request) -> Response:
    request.app.state.orchestrator.run_again(study_of(request))
    return JSONResponse({})

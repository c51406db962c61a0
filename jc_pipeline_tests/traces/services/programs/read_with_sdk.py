"""Prints what a service's official SDK reads from its stand-in, given the requests that a pull made."""

import asyncio
import json
import sys
import typing
from datetime import datetime

service, asked = sys.argv[1], json.loads(sys.argv[2])


def langfuse():
    from langfuse import Langfuse

    api = Langfuse(tracing_enabled=False).api
    assert api.projects.get().data[0].name == "shop"
    start, end = datetime.fromisoformat(asked["fromStartTime"]), datetime.fromisoformat(asked["toStartTime"])

    def every(get, **fields):
        cursor = None
        while True:
            page = get(cursor=cursor, **fields)
            yield from page.data
            if not (cursor := page.meta.cursor):
                return

    same = {"fields": asked["fields"], "filter": asked["filter"], "expand_metadata": asked["expandMetadata"]}
    found = every(
        api.observations.get_many, from_start_time=start, to_start_time=end, limit=int(asked["limit"]), **same
    )
    scores = every(
        api.scores.get_many, from_timestamp=start, to_timestamp=datetime.now().astimezone(), fields="subject"
    )
    return [each.id for each in found], [(score.subject.id, score.value) for score in scores]


async def langsmith():
    from langsmith import Client
    from langsmith.types.run import Run
    from langsmith.types.run_select_field import RunSelectField

    client = Client(auto_batch_tracing=False)
    assert [str(client.read_project(project_name="shop").id)] == asked["project_ids"]
    assert set(asked["selects"]) <= set(typing.get_args(RunSelectField))
    runs, cursor = [], {}
    while True:  # its own iterator stops at an empty page
        page = await client.runs.query_v2(**asked, **cursor)
        runs += [Run.model_validate(run.to_dict()) for run in page.items]
        if not page.next_cursor:
            scored = [run for run in runs if run.feedback_stats]
            return [run.id for run in runs], [(run.id, run.feedback_stats["solved"].avg) for run in scored]
        cursor = {"cursor": page.next_cursor}


print(json.dumps(langfuse() if service == "langfuse" else asyncio.run(langsmith())))

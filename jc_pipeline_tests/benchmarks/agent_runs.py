"""Real runs of tool-using agents, read as an import reads them."""

from collections import defaultdict

from jc_pipeline.choices.detect.look_ups import is_look_up
from jc_pipeline.core.agreement import calls_in
from jc_pipeline.student.replies.examples import Example, look_ups_ahead
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.traces import STEPS
from jc_pipeline.traces.importing import import_exports
from jc_pipeline.traces.payloads import logged_calls

AGENTS = {
    "tau2 retail": "agents/tau2_retail_toolorchestra.json.gz",
    "tau2 telecom": "agents/tau2_telecom_solo_gpt41.json.gz",
    "tau airline": "traces/trajectory/tau_airline_gpt4o.json.gz",
    "WorkBench": "agents/workbench_gpt4.json.gz",
    "FireAct": "agents/fireact_react.jsonl.gz",
}


def read_agent(path, folder):
    """Every main-model call as an example, the look-ups that detection proposes, and the other tools."""
    study = Study.open(folder)
    import_exports(study, [path])
    calls = {call.step_id: call for call in logged_calls(study)}
    traces = defaultdict(list)
    steps = study.tables.read(STEPS).filter(kind="llm").sort("trace_id", "position")
    for task, trace, step in steps.select("task_id", "trace_id", "step_id").rows():
        traces[task, trace].append(calls[step])
    names = {made.name for call in calls.values() for made in calls_in(call.reply)}
    look_ups = set(filter(is_look_up, names))
    examples = [
        Example(task, call.request, call.reply, look_ups_ahead((later.reply for later in run[at:]), look_ups))
        for (task, _), run in traces.items()
        for at, call in enumerate(run)
    ]
    return examples, look_ups, names - look_ups

"""The public samples, against the counts that come with them."""

import gzip
import json

import polars as pl

from jc_pipeline.core.dialects.values import unpacked
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.traces import PROBLEMS, SCORES, STEPS
from jc_pipeline.traces.importing import import_exports
from jc_pipeline.traces.payloads import logged_calls, trace_payloads
from jc_pipeline_tests.traces.exports import steps


def test_every_sample_matches_its_counts(samples, study):
    folder = samples / "traces"
    expected = json.loads((folder / "expected.json").read_text())
    expected = expected.get("files", expected)
    import_exports(study, [folder / name for name in expected])
    counts = (
        study.tables.read(STEPS)
        .group_by("source")
        .agg(
            traces=pl.col("trace_id").n_unique(),
            llm_calls=(pl.col("kind") == "llm").sum(),
            tool_calls=(pl.col("kind") == "tool").sum(),
            input_tokens=pl.col("input_tokens").sum(),
            output_tokens=pl.col("output_tokens").sum(),
        )
    )
    found = {row.pop("source"): row for row in counts.iter_rows(named=True)}
    wrong = {
        (name, key): (value, right[key])
        for name, right in expected.items()
        for key, value in found[str(folder / name)].items()
        if right[key] not in (None, value)
    }
    assert (len(found), wrong) == (71, {})
    assert not study.tables.read(PROBLEMS)["message"].str.contains("skipped").any()
    assert study.tables.read(STEPS)["step_id"].is_unique().all()
    replayable = {step_id for step_id, can in steps(study, "step_id", "replayable") if can}
    assert all(logged.request.messages for logged in logged_calls(study, replayable))


def test_a_conversation_gives_each_call_only_what_came_before(samples, study):
    path = samples / "traces/trajectory/tau_airline_gpt4o.json.gz"
    summary = import_exports(study, [path])
    assert (summary.traces, summary.tasks) == (200, 50)
    assert study.tables.read(SCORES)["value"].sum() == 84
    turns = json.loads(gzip.decompress(path.read_bytes()))[0]["traj"]
    payloads = trace_payloads(study, steps(study, "trace_id")[0][0]).values()
    spoken = [index for index, turn in enumerate(turns) if turn["role"] == "assistant"]
    assert [payload.input for payload in payloads if payload.request] == [turns[:index] for index in spoken]
    results = [unpacked(turn["content"]) for turn in turns if turn["role"] == "tool"]
    assert [payload.output for payload in payloads if not payload.request] == results


def test_frameworks_give_the_same_neutral_shape(samples, tmp_path):
    for number, (name, tool) in enumerate(
        [
            ("langfuse/ui-download/google-adk-2025-08-28.json", "say_hello"),
            ("langfuse/ui-download/openai-agents-2025-09-30.json", "get_weather"),
            ("langsmith/sql-agent/trace_top_customers.jsonl", "execute_sql_query"),
            ("langfuse/research-agent/4c354cfb5b17f61af073df6796f2b236.json", "calculator"),
            ("otel-spans/jaeger_adk_helm.json", "helm_list_releases"),
            ("otel-spans/openai_agents_openinference.json", "ask_math_specialist"),
            ("otel-spans/pydantic_ai_genai.json", "get_weather"),
        ]
    ):
        study = Study.open(tmp_path / str(number))
        import_exports(study, [samples / "traces" / name])
        asked = [call for call in logged_calls(study) if tool in [one.name for one in call.reply.tool_calls]]
        assert asked, name
        assert tool in [offered.name for offered in asked[0].request.tools], name
        assert [message.role for message in asked[0].request.messages][:2] == ["system", "user"], name

"""jcp probe and jcp ask."""

import json

import pytest

from jc_pipeline.core.errors import InputError
from jc_pipeline.models.naming import model_named
from jc_pipeline_tests.commands import free_port
from jc_pipeline_tests.models.examples import APIS
from jc_pipeline_tests.stub_server import SECRET

PNG = b"\x89PNG\r\n\x1a\n and the rest"


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("tail", ["", "/", "/v1", "/v1/"])
def test_a_flags_api_is_found_by_probing(stub, api, tail):
    stub.apis = (api,)
    name, settings = model_named(f"small = {stub.root}{tail}")
    assert (name, settings.api, settings.model, settings.key_env) == ("small", api, "stub-1", None)


def test_a_gateway_and_the_other_forms_of_a_flag(stub, tmp_path):
    stub.routes = {"/v1/evaluate": "systemone"}
    assert model_named(f"g={stub.url},org/m:7b")[1].model_dump(exclude_defaults=True) == {
        "api": "systemone",
        "url": f"{stub.url}/evaluate",
        "model": "org/m:7b",
    }
    (tmp_path / "mine.py").touch()
    assert model_named(f"m={tmp_path}/mine.py", {}, tmp_path)[1].path == "mine.py"
    assert model_named("m=local:org/encoder")[1].model == "org/encoder"
    assert model_named("m=jev-1.13.0")[1].api == "systemone"


@pytest.mark.parametrize(
    "flag",
    ["m=http://me:hunter2@{}/v1", "m=http://{}/v1?key=hunter2", "http://{}/v1?key=hunter2", "m=hunter2@{}", "m="],
)
def test_a_key_in_a_url_is_refused_and_never_repeated(stub, flag):
    with pytest.raises(InputError) as refusal:
        model_named(flag.format(stub.root.removeprefix("http://")))
    assert "hunter2" not in str(refusal.value)
    assert stub.calls == 0


@pytest.mark.parametrize(
    "line", ["url: 'http://h/v1?key=hunter2'", "key_env: sk-hunter2", "headers: {api-key: hunter2}"]
)
def test_a_key_in_the_settings_is_refused_and_never_repeated(study, line):
    study.settings_file.write_text(f"candidates:\n  m:\n    api: systemone\n    {line}\n")
    with pytest.raises(InputError, match="line 4") as refusal:
        _ = study.settings
    assert "hunter2" not in str(refusal.value)


def test_probes_lines_work_when_pasted(jcp, study, stub):
    stub.apis, stub.key = ("chat",), "hunter2"
    key = {"MY_KEY": "hunter2"}
    shown = jcp("probe", stub.url, "--model", "org/Tiny: 1B", "--key-env", "MY_KEY", env=key).stdout
    for fact in ("chat", "stub-1", "the top 20", "Label mass  1.00", "5 of 5", "ms at the median", "unknown"):
        assert fact in shown
    assert "hunter2" not in shown
    study.settings_file.write_text(shown[shown.index("candidates:") :])

    stub.answer = lambda *_: ("shipping", 0.8)
    asked = jcp("ask", "Which team?", "--options", "billing, shipping", stdin="My parcel is late", env=key)
    assert asked.stdout.split()[:3] == ["shipping", "shipping", "80.0%"]
    assert stub.bodies[-1]["model"] == "org/Tiny: 1B"
    assert "My parcel is late" in str(stub.bodies[-1])


def test_probe_tells_what_is_lacking(jcp, stub):
    stub.logprobs = False
    found = json.loads(jcp("probe", stub.url, "--api", "chat", "--json").stdout)
    assert (found["logprobs"], found["label_mass"], found["readable"]) == (False, None, 5)
    stub.key = "k"
    assert "JCP_KEY_MODEL" in jcp("probe", stub.url, code=1).stderr
    stub.key, stub.apis = None, ()
    failure = jcp("probe", stub.url, code=1).stderr
    assert "chat/completions: HTTP 404" in failure
    assert SECRET not in failure
    assert "no connection" in jcp("probe", f"http://127.0.0.1:{free_port()}", code=1).stderr
    assert not jcp.study.exists()


def test_ask_about_json_and_an_image(jcp, stub, tmp_path):
    (tmp_path / "order.json").write_text('\ufeff{"total": 7}', encoding="utf-8")
    (tmp_path / "photo.png").write_bytes(PNG)
    stub.answer = lambda _state, question: (question.options[-1], 0.75)
    levels = ("--level", "low=Under 5, roughly", "--level", "high")
    said = json.loads(jcp("ask", "How big?", "-f", "order.json", *levels, "-m", stub.url, "--json").stdout)
    assert (said["answer"], said["confidence"], said["probabilities"]) == ("high", 0.75, {"low": 0.25, "high": 0.75})
    assert stub.bodies[-1]["state"] == {"total": 7}
    assert stub.bodies[-1]["questions"]["answer"]["criteria"] == ["low: Under 5, roughly", "high"]

    assert jcp("ask", "Is it a cat?", "--image", "photo.png", "-m", f"m={stub.url}").stdout.startswith("false")
    assert stub.bodies[-1]["assets"][stub.bodies[-1]["state"][0]]["format"] == "png"
    assert not jcp.study.exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("text", "-o", "one"), "2 to 255"),
        (("text",), "--model takes"),
        ((), "nothing to ask about"),
        (("--image", "absent.png"), "absent.png"),
    ],
)
def test_ask_with_bad_input(jcp, arguments, cause):
    assert cause in jcp("ask", "Which?", *arguments, code=2).stderr

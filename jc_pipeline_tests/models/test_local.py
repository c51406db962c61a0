"""ONNX models in process: a real sentence encoder, and hand-built graphs for the other kinds."""

import json
import shutil
import zipfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from jc_pipeline.core.errors import JcpError
from jc_pipeline.core.questions import NOUL_OPTIONS, Question, Request
from jc_pipeline.models.failures import ModelUnavailable
from jc_pipeline.models.local.hub import MODEL_FILES, TOKENIZER_FILE, model_file
from jc_pipeline.models.local.onnx import OnnxText

MINILM = "Xenova/all-MiniLM-L6-v2"
DOMAIN = Question("choice", "Which domain?", ("banking", "travel", "kitchen_and_dining"))
FRUIT = Question("choice", "Which?", ("apple", "pear"))


@pytest.fixture(scope="module")
def minilm(tmp_path_factory):
    """Its model and tokenizer files."""
    try:
        return [model_file(MINILM, tmp_path_factory.getbasetemp(), *names) for names in (MODEL_FILES, [TOKENIZER_FILE])]
    except ModelUnavailable:
        pytest.skip(f"{MINILM} cannot be downloaded")


@pytest.fixture
def build(minilm, tmp_path):
    """A model that looks up a row for each token, and adds them up unless it is `per_token`."""
    tokenizer = OnnxText(*minilm, 512)

    def model(rows, labels=(), per_token=False):
        table = np.zeros((30522, len(next(iter(rows.values())))), np.float32)
        for word, row in rows.items():
            table[tokenizer.token_ids(word)[1]] = row
        nodes = [helper.make_node("Gather", ["table", "input_ids"], ["rows"])]
        if not per_token:
            nodes.append(helper.make_node("ReduceSum", ["rows"], ["sums"], axes=[1], keepdims=0))
        inputs = [helper.make_tensor_value_info("input_ids", TensorProto.INT64, [1, None])]
        outputs = [helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)]
        graph = helper.make_graph(nodes, "model", inputs, outputs, [numpy_helper.from_array(table, "table")])
        folder = tmp_path / "model"
        folder.mkdir(exist_ok=True)
        onnx.save(
            helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=8), folder / "model.onnx"
        )
        shutil.copy(minilm[1], folder)
        (folder / "config.json").write_text(json.dumps({"id2label": dict(enumerate(labels))}))
        return folder

    return model


def answer_of(evaluator, state, question):
    return evaluator.evaluate_one(Request(state, {"q": question})).answers["q"]


def test_a_real_encoder_answers_every_type(minilm, connect):
    evaluator = connect("local", model=MINILM)
    hot = Question("score", "How hot?", ("0", "1"), {"0": "freezing cold", "1": "boiling hot"})
    about_food = Question("noul", "Is it about food?", NOUL_OPTIONS, {"true": "cooking", "false": "money"})
    response = evaluator.evaluate_one(
        Request("how long do I boil an egg", {"domain": DOMAIN, "hot": hot, "food": about_food})
    )
    assert [answer.answer for answer in response.answers.values()] == ["kitchen_and_dining", "1", "true"]
    assert response.version == evaluator.current_version() == f"{MINILM}@{minilm[1].parent.name[:12]}"
    assert response.usage.cost_usd == 0

    talk = [{"role": "user", "content": "my bank account"}] * 400 + [{"role": "user", "content": "book a flight"}] * 99
    response = evaluator.evaluate_one(Request(talk, {"domain": DOMAIN}))
    assert (response.answers["domain"].answer, response.shortened) == ("travel", True)


def test_a_reranker_and_a_new_checkpoint_in_its_folder(build, connect):
    build({"pear": [np.log(3)]})
    first = connect("local", path="model")
    assert answer_of(first, "fruit", FRUIT).probabilities == pytest.approx({"apple": 0.25, "pear": 0.75})
    version = first.current_version()
    build({"pear": [np.log(3)]})
    assert first.current_version() == version
    build({"apple": [1]})
    assert first.current_version() != version
    assert answer_of(connect("local", path="model"), "fruit", FRUIT).answer == "apple"


def test_an_inference_model(build, connect):
    build({"pear": [0, np.log(8), 0]}, ["contradiction", "ENTAILMENT", "neutral"])
    evaluator = connect("local", path="model")
    assert answer_of(evaluator, "fruit", FRUIT).probabilities["pear"] == pytest.approx(8 / 9)
    assert answer_of(evaluator, "fruit", Question("noul", "A pear.", NOUL_OPTIONS)).confidence == pytest.approx(0.8)


def test_a_classifier_answers_only_its_own_labels(build, connect):
    build({"core": [0, 2]}, ["PEAR", "APPLE"])
    evaluator = connect("local", path="model")
    assert answer_of(evaluator, "a core", FRUIT).answer == "apple"
    assert "not the labels" in answer_of(evaluator, "a core", DOMAIN).error


def test_options_scored_at_mask_tokens(build, connect):
    folder = build({"[MASK]": [1, 2]}, per_token=True)
    with zipfile.ZipFile(folder / "score_head.pt", "w") as head:
        head.writestr("score_head/data.pkl", b"never run")
        head.writestr("score_head/data/0", np.array([0.5, 1], "<f4").tobytes())
        head.writestr("score_head/data/1", np.array([9], "<f4").tobytes())
    # Every mask scores alike here, so this shows that there is exactly one for each option.
    answer = answer_of(connect("local", path="model"), "a [MASK] in the state", DOMAIN)
    assert answer.probabilities == pytest.approx(dict.fromkeys(DOMAIN.options, 1 / 3))


def test_files_that_are_missing_or_broken(build, connect):
    with pytest.raises(JcpError, match="is not a folder"):
        connect("local", path="absent").current_version()
    (build({"pear": [1]}) / "model.onnx").write_text("not a model")
    with pytest.raises(JcpError, match="cannot be loaded"):
        answer_of(connect("local", path="model"), "fruit", FRUIT)

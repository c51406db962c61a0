"""The student that writes tool calls, behind the proxy. The shop and its main model are synthetic."""

import openai
import pytest

from jc_pipeline.demo import shop
from jc_pipeline.demo.shoppers import shoppers
from jc_pipeline.policy.exporting import export_policy
from jc_pipeline.router.exchange import message_in, request_in, wire_call, wire_message
from jc_pipeline.router.live.trial import LIVE_SHARE
from jc_pipeline_tests.live.main_model import KEY, MainModel
from jc_pipeline_tests.proxy.proxying import shadowing
from jc_pipeline_tests.rows import row
from jc_pipeline_tests.student.tickets import add_calls, new_study
from jc_pipeline_tests.trials.whole_calls import judge


def steady(request):
    return shop.main_model(request, slips=0)


class ShopModel(MainModel):
    def chat(self, body):
        message = wire_message(steady(request_in(body)))
        return {"id": "c", "model": body["model"], "choices": [{"index": 0, "message": message}]}


def test_look_ups_are_spared_as_promised_and_their_audit_finds_no_fault(tmp_path, jcp):
    def ask(request):
        return message_in(client.chat.completions.create(model=shop.MAIN_MODEL, **wire_call(request)))

    study = new_study(tmp_path / "proven")
    add_calls(study, shop.conversations(450, most_orders=1, slips=0.003))
    judge(study)
    policy, customers = export_policy(study).folder, shoppers(60, seed=1, most_orders=1)
    alone = sum(turn.role == "assistant" for each in customers for turn in shop.serve(each, steady).messages)
    promised = row(study, "savings")["calls_per_1000_tasks"] / 1000 / LIVE_SHARE  # none is held out below
    for audit_rate in (0, 0.5):
        route = ("--route", policy, "--holdout", 0, "--audit-rate", audit_rate)
        with ShopModel() as model, shadowing(jcp, "--upstream", model.url, *route) as proxy:
            client = openai.OpenAI(base_url=f"{proxy.url}/v1", api_key=KEY)
            assert sum(shop.serve(each, ask).score for each in customers) >= 57
            health = proxy.stop()
        assert (health["faults"], health["switched_off"]) == (0, [])
        if audit_rate:
            assert health["sites"][shop.SITE]["audit"] > 50
        else:
            assert (alone - model.calls) / len(customers) == pytest.approx(promised, rel=0.1)

"""A decision's fallbacks, and its one record in the ledger."""

import json

import pytest

QUESTIONS = [
    {"type": "choice", "instructions": "Which team?", "choices": [{"value": "a"}, {"value": "b"}]},
    {"type": "predicate", "instructions": "Is it late?"},
    {"type": "score", "instructions": "How bad?", "levels": [{"label": "ok"}, {"label": "bad"}]},
]


@pytest.fixture(scope="module")
def server(module_lab, module_cloud, model):
    text = f"version = 1\ndaily_fallback_usd = 1000\n{module_cloud.table}\n"
    for name, keys in [
        ("short", 'fallback = "long"\nctx_size = 64'),
        ("long", 'fallback = "cloud"'),
    ]:
        text += f'[[model]]\nalias = "{name}"\nmodel = {json.dumps(str(model))}\n{keys}\n'
    config = module_lab.folder / "decisions.toml"
    config.write_text(text)
    return module_lab.serve("--config", config, "-t", 1)


def decide(server, model, headers=None, **fields):
    body = {"model": model, "input": "It is late. " * 20, "questions": QUESTIONS, **fields}
    return server.client.post("/v1/decisions", body, headers)


def saying(picks):
    choice = {"message": {"content": json.dumps(picks)}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 20, "completion_tokens": 100}
    return lambda _: (200, {"choices": [choice], "usage": usage})


def test_a_model_of_the_fleet_answers_in_anothers_place_and_the_request_counts_once(server):
    reply = decide(server, "short").json()
    assert (reply["model"], reply["drover"]["answered_by"]) == ("long", "long")
    assert reply["drover"]["fallback"] == {"reason": "context", "result": "answered"}
    assert server.metric("drover_requests_total", model="short") == 1
    assert server.metric("drover_requests_total", model="short", outcome="accepted") == 1
    assert server.metric("drover_fallbacks_total", model="short", result="answered") == 1
    assert reply["answers"] == decide(server, "long").json()["answers"]
    assert decide(server, "short", {"x-drover-fallback": "off"}).status == 400


def test_an_upstream_picks_options_and_the_answers_say_that_they_were_not_scored(
    server, module_cloud
):
    module_cloud.answer = saying({"q1": "b", "q2": "false", "q3": "1"})
    reply = decide(server, "long", min_confidence=1).json()
    team, late, how_bad = reply["answers"]
    assert (team["choice"], late["probability"], how_bad["score"]) == ("b", 0, 1)
    assert team["drover"] == {"scored": False}
    report = reply["drover"]
    assert (report["outcome"], report["answered_by"]) == ("accepted", "cloud")
    assert "confidence" not in report
    assert 0.5 <= report["fallback"]["local_confidence"] < 1
    schema = module_cloud.requests[-1]["response_format"]["json_schema"]["schema"]
    assert schema["properties"]["q1"]["enum"] == ["a", "b"]
    assert server.metric("drover_cost_usd_total", model="long", source="fallback") == 1


def test_the_first_answers_stand_when_an_upstream_picks_no_option(server, module_cloud):
    module_cloud.answer = saying({"q1": "c", "q2": "false", "q3": "1"})
    reply = decide(server, "long", min_confidence=1).json()
    report = reply["drover"]
    assert (report["outcome"], report["fallback"]["result"]) == ("low_quality", "failed")
    assert reply["answers"][0]["drover"]["scored"]


def test_a_deadline_that_cannot_be_met_is_refused(server):
    headers = {"x-drover-deadline-ms": "2", "x-drover-fallback": "off"}
    assert decide(server, "long", headers, cache_salt="cold").status in (429, 504)


def test_a_prompt_that_does_not_fit_is_refused_before_anything_is_computed(server):
    def ask(words, instructions="Is it new?"):
        question = {"type": "predicate", "instructions": instructions}
        fields = {"input": "late " * words, "questions": [question], "cache_salt": "unfit"}
        return decide(server, "short", {"x-drover-fallback": "off"}, **fields).json()

    assert ask(50)["error"]["param"] == "input"
    assert ask(1, "Is it long? " * 20)["error"]["message"].startswith("A question")
    assert ask(1)["usage"]["input_tokens_details"]["cached_tokens"] == 0

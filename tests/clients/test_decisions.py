"""Decisions, through the official openai and ollama clients."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ollama
import pytest
from openai import OpenAI

from clients.common import ALIAS, ask, refusal

DECISIONS, SYSTEMONE = "/v1/decisions", "/v1/systemone"
TEXT = "My parcel is late."
LONG = "The courier came on Monday, and left the parcel at the wrong door. " * 12


def choice(*values, instructions="Which team should handle this?"):
    return {
        "type": "choice",
        "instructions": instructions,
        "choices": [{"value": value} for value in values],
    }


TEAM = choice("shipping", "billing", "technical support")
LATE = {"type": "predicate", "instructions": "Is a delivery late?"}
LEVELS = ["low", "medium", "high"]
URGENCY = {
    "type": "score",
    "instructions": "How urgent is it?",
    "levels": [{"label": label} for label in LEVELS],
}


def decide(api, text, *questions, **fields):
    return ask(api, DECISIONS, {"input": text, "questions": questions, **fields})


@pytest.fixture(scope="module")
def official(server):
    url = f"{server.url}/v1"
    with OpenAI(base_url=url, api_key="-", max_retries=0, _strict_response_validation=True) as made:
        yield made


def test_both_clients_get_the_same_answers_of_every_kind(server, official):
    questions = [TEAM | {"name": "team"}, LATE, URGENCY]
    decision = official.decisions.create(model=ALIAS, input=TEXT, questions=questions)
    team, late, urgency = decision.answers
    assert (team.name, late.name) == ("team", None)
    shares = {each.value: each.probability for each in team.probabilities}
    assert list(shares) == ["shipping", "billing", "technical support"]
    assert sum(shares.values()) == pytest.approx(1)
    assert team.confidence == shares[team.choice] == max(shares.values())
    assert [(each.value, each.label) for each in urgency.probabilities] == [*enumerate(LEVELS)]
    levels = [each.probability for each in urgency.probabilities]
    assert (sum(levels), urgency.score) == pytest.approx((1, levels[1] + 2 * levels[2]))
    assert decision.drover["outcome"] == "accepted"

    response = ollama.Client(server.url).systemone(
        model=ALIAS,
        state=TEXT,
        questions={
            "team": {**TEAM, "criteria": dict.fromkeys(shares)},
            "late": LATE | {"type": "noul"},
            "urgency": {**URGENCY, "criteria": LEVELS},
        },
        keep_alive="5m",
    )
    assert list(response.answers) == ["team", "late", "urgency"]
    assert response.answers["team"].probabilities == shares
    assert response.answers["late"].noul == late.probability
    assert response.answers["urgency"].score == urgency.score
    assert response.answers["urgency"].legend == {"0": "low", "1": "medium", "2": "high"}
    assert response.usage.input_tokens == decision.usage.input_tokens > 0


def test_conversations_and_json_are_read_as_their_text(api, official):
    def answers(given):
        return official.decisions.create(model=ALIAS, input=given, questions=[LATE]).answers

    assert answers([{"role": "user", "content": TEXT}]) == answers(TEXT)
    data = {"type": "input_json", "data": {"städte": [1, 2]}}
    assert answers([{"role": "user", "content": [data]}]) == answers('{"städte":[1,2]}')
    body = {"state": data["data"], "questions": {"q": LATE | {"type": "noul"}}}
    noul = ask(api, SYSTEMONE, body)["answers"]["q"]["noul"]
    assert noul == answers('{"städte":[1,2]}')[0].probability
    conversation = [
        {"role": "user", "content": [{"type": "input_text", "text": "Where is it?"}]},
        {"type": "function_call", "call_id": "1", "name": "track", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "1", "output": "late"},
        {"role": "assistant", "content": [{"type": "refusal", "refusal": "No."}]},
    ]
    transcript = "User: Where is it?\nCall to track: {}\nOutput of track: late\nAssistant: No."
    assert answers(conversation) == answers(transcript)


def test_a_boolean_and_a_string_are_different_options(api):
    [answer] = decide(api, TEXT, choice(True, "true", False))["answers"]
    assert (
        json.dumps([each["value"] for each in answer["probabilities"]]) == '[true, "true", false]'
    )


@pytest.mark.parametrize("text", [TEXT, LONG], ids=["question first", "input first"])
def test_an_answer_is_the_same_to_the_bit_alone_reordered_cached_and_under_load(api, text):
    [alone] = decide(api, text, TEAM)["answers"]
    [reordered] = decide(api, text, TEAM | {"choices": TEAM["choices"][::-1]})["answers"]
    assert reordered == alone | {"probabilities": alone["probabilities"][::-1]}

    def beside_others(salt):
        return decide(api, text, LATE, TEAM, cache_salt=salt)["answers"][1]

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(beside_others, "aab")) == [alone] * 3


def test_the_longer_of_the_input_and_the_question_is_computed_once(api):
    def computed(text, *questions, key="once"):
        usage = decide(api, text, *questions, prompt_cache_key=key)["usage"]
        return usage["input_tokens"] - usage["input_tokens_details"]["cached_tokens"]

    length = len(ask(api, "/tokenize", {"content": LONG})["tokens"])
    questions = [LATE | {"instructions": f"Is it about {it}?"} for it in ("cats", "tea", "post")]
    assert length < computed(LONG, *questions) < 2 * length
    cold = computed("Where is my box?", TEAM, key="team")
    assert computed("I paid twice.", TEAM, key="team") < 10 < cold
    assert computed("Where is my box?", TEAM, key="another") == cold


def test_an_answer_says_when_the_model_wanted_none_of_the_options(api):
    odd = choice("qzx vbn wrt", "jkl mnp xcv", instructions="What is the capital of France?")
    reply = decide(api, TEXT, TEAM, odd)
    fitting, unwanted = (answer["drover"]["choice_mass"] for answer in reply["answers"])
    assert reply["drover"]["choice_mass"] == unwanted < fitting <= 1
    reply = decide(api, TEXT, TEAM, odd, min_choice_mass=(fitting + unwanted) / 2)
    assert [it["drover"].get("failed_rule") for it in reply["answers"]] == [None, "choice_mass"]
    assert reply["drover"]["outcome"] == "low_quality"
    assert decide(api, TEXT, TEAM, min_confidence=1)["drover"]["failed_rule"] == "confidence"


IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,AAAA"}
ORPHAN = {"type": "function_call_output", "call_id": "1", "output": ""}
WIDE = choice(*map(str, range(255)))


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"questions": []}, "questions"),
        ({"questions": [LATE] * 401}, "questions"),
        ({"questions": [WIDE] * 65}, "questions"),
        ({"questions": [choice("a")]}, "questions[0].choices"),
        ({"questions": [choice("a", "a")]}, "questions[0].choices"),
        ({"questions": [choice("a", " ")]}, "questions[0].choices"),
        ({"questions": [choice("a", "b" * 4097)]}, "questions[0].choices"),
        ({"questions": [choice(*map(str, range(256)))]}, "questions[0].choices"),
        ({"questions": [choice("a", 1)]}, "questions[0].choices[1].value"),
        ({"questions": [LATE, TEAM | {"type": "predicate"}]}, "questions[1].choices"),
        ({"questions": [LATE | {"type": "score"}]}, "questions[0].levels"),
        ({"questions": [LATE | {"instructions": [IMAGE]}]}, "questions[0].instructions[0]"),
        ({"questions": [LATE | {"instructions": LONG * 4}]}, "questions"),
        ({"input": [{"role": "user", "content": [IMAGE]}]}, "input[0].content[0]"),
        ({"input": [ORPHAN]}, "input[0].call_id"),
        ({"input": []}, "input"),
        ({"input": LONG * 4}, "input"),
        ({"stream": True}, "stream"),
    ],
)
def test_what_cannot_be_answered_is_refused_by_name(api, fields, param):
    assert refusal(api, DECISIONS, {"input": TEXT, "questions": [LATE]} | fields)["param"] == param


def test_ollamas_client_is_told_what_is_refused(server, api):
    noul = LATE | {"type": "noul"}
    with pytest.raises(ollama.ResponseError, match="images") as raised:
        ollama.Client(server.url).systemone(ALIAS, TEXT, {"q": noul}, images=[b"png"])
    assert raised.value.status_code == 400
    for question, param in [
        (noul | {"criteria": {"maybe": "?"}}, "questions.q.criteria.maybe"),
        (noul | {"type": "choice", "criteria": {"a": None}}, "questions.q.criteria"),
        (noul | {"type": "score", "criteria": {"a": "b"}}, "questions.q.criteria"),
    ]:
        body = {"state": TEXT, "questions": {"q": question}}
        assert refusal(api, SYSTEMONE, body)["param"] == param


def test_the_manuals_example_works(api):
    manual = (Path(__file__).parents[2] / "docs" / "decisions.md").read_text()
    body = json.loads(re.search(r"-d '(.*?)'", manual, re.DOTALL)[1])
    assert ask(api, DECISIONS, body)["answers"][0]["choice"] == "shipping"

"""Students that `drover distill` trained, in front of a generator, a classifier and an upstream."""

import itertools
import json
import random
import shutil
import subprocess

import pytest

from fleet.wire import Wires
from support import pinned, setting

CHAT, CLASSIFY = "/v1/chat/completions", "/classify"
TOPICS = {
    "billing": [
        *("I was charged twice", "my invoice is wrong", "the refund has not been paid"),
        *("the bill is too high", "you took too much money", "my card payment failed"),
    ],
    "delivery": [
        *("my parcel is late", "the courier never came", "the package went to another house"),
        *("the tracking has not moved", "my shipment is lost", "the box has not arrived"),
    ],
    "login": [
        *("I forgot my password", "I cannot sign in", "my account is locked"),
        *("the login code does not work", "my username is rejected", "I get logged out"),
    ],
}
LABELS = list(TOPICS)
SYSTEM = {"role": "system", "content": "Name the topic."}
KNOWN, FOREIGN = "Hello, my parcel is late. Thanks.", "Photosynthesis turns light into sugar."
ENUM = {"type": "string", "enum": LABELS[::-1]}
OBJECT = {"type": "object", "properties": {"topic": ENUM}, "required": ["topic"]}


def examples():
    openings = ["", "Hello, ", "Again ", "Today ", "Sorry, but "]
    endings = [".", "!", ". Please help.", ". Thanks.", ". What now?"]
    for label, problems in TOPICS.items():
        for parts in itertools.product(openings, problems, endings):
            yield "".join(parts), label
    # These are familiar to a student, but nothing in them tells their labels.
    vague = ["something is wrong", "it is all wrong", "that seems wrong", "things went wrong"]
    draw = random.Random(1)
    for parts in itertools.product(openings, vague, endings):
        yield "".join(parts), draw.choice(LABELS)


def chat(model, text=KNOWN, **fields):
    messages = [SYSTEM, {"role": "user", "content": text}]
    return {"model": model, "messages": messages, "max_tokens": 16, "choice": LABELS} | fields


def schema(given):
    form = {"type": "json_schema", "json_schema": {"name": "answer", "schema": given}}
    return {"choice": None, "response_format": form}


@pytest.fixture(scope="module")
def students(module_lab):
    """The files of students trained from a table, from requests, and from bare requests."""

    def train(name, rows, *flags):
        data, out = module_lab.folder / f"{name}.jsonl", module_lab.folder / f"{name}.gguf"
        data.write_text("".join(json.dumps(row) + "\n" for row in rows))
        encoder = pinned("sentence-transformers/all-MiniLM-L6-v2")
        command = [setting("DROVER_BIN"), "distill", "--dataset", data, "--encoder", encoder]
        subprocess.run([*command, *flags, "--target-accuracy", "0.9", "--out", out], check=True)
        return json.dumps(str(out))

    table = ({"text": text, "label": label} for text, label in examples())
    requests = (
        {"url": CHAT, "body": chat("any", text), "expect": label} for text, label in examples()
    )
    bare = (
        {"messages": [{"role": "user", "content": text}], "choice": LABELS, "expect": label}
        for text, label in itertools.islice(examples(), 0, 450, 2)
    )
    # The model "alone" serves the first file, and must not get the fallback of the model "student".
    first = train("student", table, "--text", "text", "--label", "label")
    return first, train("chats", requests), train("bare", bare)


@pytest.fixture(scope="module")
def server(module_lab, module_cloud, model, students):
    table, requests, bare = students
    text = f"version = 1\ndaily_fallback_usd = 1000\n{module_cloud.table}\n"
    for name, file, rest in [
        ("big", json.dumps(str(model)), "ctx_size = 512"),
        ("alone", table, ""),
        ("student", table, 'fallback = "big"'),
        ("outsourced", table, 'fallback = "cloud"'),
        ("instructed", requests, 'fallback = "alone"'),
        ("bare", bare, 'fallback = "alone"'),
    ]:
        text += f'[[model]]\nalias = "{name}"\nmodel = {file}\n{rest}\n'
    (module_lab.folder / "drover.toml").write_text(text)
    flags = ["--config", module_lab.folder / "drover.toml", "--hourly-usd", 3600, "-t", 1]
    return module_lab.serve(*flags)


def ask(server, path, body):
    reply = server.client.post(path, body)
    assert reply.status == 200, reply.text()
    return reply.json()


def content(reply):
    return reply["choices"][0]["message"]["content"]


def route(reply):
    """Who answered, and the reason for a fallback."""
    return reply["drover"]["answered_by"], reply["drover"].get("fallback", {}).get("reason")


@pytest.mark.parametrize(
    "fields, expected",
    [
        ({"reasoning_effort": "none"}, "delivery"),
        (schema(ENUM), '"delivery"'),
        (schema(OBJECT) | {"temperature": 1.5, "stop": ["\n"]}, '{"topic": "delivery"}'),
    ],
)
def test_it_answers_a_chat_in_the_shape_that_is_asked_for(server, fields, expected):
    reply = ask(server, CHAT, chat("student", **fields))
    assert (content(reply), route(reply)) == (expected, ("student", None))
    assert reply["drover"]["outcome"] == "accepted"
    *chunks, _ = server.client.post(CHAT, chat("student", **fields, stream=True)).events()
    assert "".join(it["choices"][0]["delta"].get("content") or "" for it in chunks) == expected


def test_every_route_gives_the_same_answer(server):
    [item] = ask(server, CLASSIFY, {"model": "student", "input": KNOWN})["data"]
    assert item["label"] == "delivery" and sum(item["probs"]) == pytest.approx(1)
    choices = [{"value": label} for label in LABELS[::-1]]
    question = {"type": "choice", "instructions": "Which topic?", "choices": choices}
    decision = {"model": "student", "input": KNOWN, "questions": [question]}
    decided = ask(server, "/v1/decisions", decision)
    assert decided["answers"][0]["choice"] == "delivery"
    form = {"format": {"type": "json_schema", "name": "answer", "schema": ENUM}}
    response = ask(server, "/v1/responses", {"model": "student", "input": KNOWN, "text": form})
    assert response["output"][0]["content"][0]["text"] == '"delivery"'
    for reply in [decided, response]:
        assert reply["drover"] == pytest.approx(item["drover"])

    question["choices"] = choices[1:]
    assert route(ask(server, "/v1/decisions", decision)) == ("big", "unfamiliar")


def test_what_it_doubts_goes_to_the_fallback_unchanged_even_in_a_stream(server):
    direct = ask(server, CHAT, chat("big", FOREIGN, temperature=0))
    passed = ask(server, CHAT, chat("student", FOREIGN, temperature=0))
    assert route(passed) == ("big", "unfamiliar")
    assert passed["choices"] == direct["choices"]
    assert passed["drover"]["confidence"] == direct["drover"]["confidence"]
    *chunks, _ = server.client.post(CHAT, chat("student", FOREIGN, stream=True)).events()
    assert route(chunks[-1]) == ("big", "unfamiliar")


def test_what_is_under_its_own_threshold_goes_to_the_fallback(server):
    texts = [text for text, _ in examples()][-100:]
    items = ask(server, CLASSIFY, {"model": "alone", "input": texts})["data"]
    unsure = [it["index"] for it in items if it["drover"].get("failed_rule") == "confidence"]
    assert unsure
    assert route(ask(server, CHAT, chat("student", texts[unsure[0]]))) == ("big", "confidence")


def test_without_a_fallback_a_doubtful_answer_is_low_quality(server):
    chatted = ask(server, CHAT, chat("alone", FOREIGN))
    assert content(chatted) in LABELS
    for reply in [chatted, ask(server, CLASSIFY, {"model": "alone", "input": FOREIGN})]:
        report = reply["drover"]
        assert (report["outcome"], report["failed_rule"]) == ("low_quality", "unfamiliar")


TWO_FIELDS = OBJECT | {"properties": {"topic": ENUM, "urgent": {"type": "boolean"}}}
PREFILLED = [{"role": "user", "content": KNOWN}, {"role": "assistant", "content": "del"}]


@pytest.mark.parametrize(
    "param, fields",
    [
        ("choice", {"choice": LABELS[:2]}),
        ("choice", {"choice": [*LABELS, "other"]}),
        ("choice", {"choice": [label.upper() for label in LABELS]}),
        ("response_format", {"choice": None}),
        ("response_format", schema(TWO_FIELDS)),
        ("messages", {"messages": PREFILLED}),
        ("n", {"n": 2}),
        ("chat_template_kwargs", {"chat_template_kwargs": {"policy": "strict"}}),
        ("logprobs", {"logprobs": True}),
        ("logit_bias", {"logit_bias": {"2644": 1}}),
        ("stop", {"stop": ["very"]}),
        ("tools", {"tools": [{"type": "function", "function": {"name": "look"}}]}),
    ],
)
def test_a_request_that_is_not_its_task_is_passed_on_or_refused(server, param, fields):
    refused = server.client.post(CHAT, chat("alone", **fields))
    assert (refused.status, refused.json()["error"]["param"]) == (400, param)
    assert route(ask(server, CHAT, chat("student", **fields))) == ("big", "unfamiliar")


def test_one_trained_from_requests_needs_the_same_instructions(server):
    assert route(ask(server, CHAT, chat("instructed"))) == ("instructed", None)
    classified = ask(server, CLASSIFY, {"model": "instructed", "input": KNOWN})
    assert route(classified) == ("instructed", None)
    user = {"role": "user", "content": KNOWN}
    for messages in [[user], [SYSTEM | {"content": "Name another topic."}, user]]:
        reply = ask(server, CHAT, chat("instructed", messages=messages))
        assert (content(reply), route(reply)) == ("delivery", ("alone", "unfamiliar"))


@pytest.mark.parametrize("name, own", [("instructed", SYSTEM["content"]), ("bare", "")])
def test_so_does_a_decision_and_empty_instructions_are_none(server, name, own):
    for instructions in [SYSTEM["content"], ""]:
        choices = [{"value": label} for label in LABELS]
        question = {"type": "choice", "instructions": instructions, "choices": choices}
        body = {"model": name, "input": KNOWN, "questions": [question]}
        expected = (name, None) if instructions == own else ("alone", "unfamiliar")
        assert route(ask(server, "/v1/decisions", body)) == expected


def test_a_long_text_is_not_judged_by_its_start(server):
    start = "My parcel is late. " * 60
    texts = [start, start + "I forgot my password. " * 600, start * 40]
    short, long, too_long = ask(server, CLASSIFY, {"model": "alone", "input": texts})["data"]
    assert short["label"] == "delivery"
    assert long["label"] == "login" or long["drover"]["outcome"] == "low_quality"
    assert (too_long["label"], too_long["drover"]["failed_rule"]) == (None, "unfamiliar")
    assert server.client.post(CHAT, chat("alone", texts[2])).status == 400


def test_only_doubtful_inputs_fall_back_and_the_request_is_counted_once(server):
    def counts():
        requests = [server.metric("drover_requests_total", model=m) for m in ("student", "big")]
        fallbacks = server.metric("drover_fallbacks_total", model="student", reason="unfamiliar")
        return [count or 0 for count in (*requests, fallbacks)]

    before = counts()
    reply = ask(server, CLASSIFY, {"model": "student", "input": [KNOWN, FOREIGN, KNOWN]})
    own = ("student", None)
    assert [route(item) for item in reply["data"]] == [own, ("big", "unfamiliar"), own]
    assert [after - was for after, was in zip(counts(), before, strict=True)] == [1, 0, 1]
    for source in ["worker", "fallback"]:
        labels = {"model": "student", "source": source}
        server.wait_until(lambda it=labels: server.metric("drover_cost_usd_total", **it), source)


def test_an_upstream_can_be_its_fallback(server, module_cloud):
    choice = {"message": {"content": '{"q1": "login"}'}, "finish_reason": "stop"}
    module_cloud.answer = lambda _: (200, {"choices": [choice]})
    _, item = ask(server, CLASSIFY, {"model": "outsourced", "input": [KNOWN, FOREIGN]})["data"]
    assert (item["label"], route(item)) == ("login", ("cloud", "unfamiliar"))
    assert [it["messages"][-1]["content"] for it in module_cloud.requests] == [FOREIGN]


def results(reply):
    """For each input and then for the request, who answered and what came of the fallback."""
    reports = [it["drover"] for it in [*reply["data"], reply]]
    return [(it["answered_by"], it.get("fallback", {}).get("result")) for it in reports]


def test_an_input_too_long_for_the_fallback_does_not_fail_the_others(server):
    texts = [FOREIGN, KNOWN, FOREIGN * 90, "Volcanoes erupt."]
    reply = ask(server, CLASSIFY, {"model": "student", "input": texts})
    answered, failed = ("big", "answered"), ("student", "failed")
    assert results(reply) == [answered, ("student", None), failed, answered, failed]
    [alone] = ask(server, CLASSIFY, {"model": "student", "input": texts[3]})["data"]
    assert reply["data"][3]["probs"] == alone["probs"]


def test_an_upstreams_answers_are_kept_when_it_refuses_another_input(server, module_cloud):
    choice = {"message": {"content": '{"q1": "login"}'}, "finish_reason": "stop"}

    def answer(request):
        is_known = request["messages"][-1]["content"] == FOREIGN
        return (200, {"choices": [choice]}) if is_known else (400, {})

    module_cloud.answer, refused = answer, "Volcanoes erupt."
    reply = ask(server, CLASSIFY, {"model": "outsourced", "input": [FOREIGN, refused, FOREIGN]})
    answered, failed = ("cloud", "answered"), ("outsourced", "failed")
    assert results(reply) == [answered, failed, answered, failed]

    module_cloud.requests.clear()
    reply = ask(server, CLASSIFY, {"model": "outsourced", "input": [refused] * 40})
    assert results(reply) == [failed] * 41 and len(module_cloud.requests) <= 16


def test_in_a_fleet_it_needs_no_name_and_its_fallback_outlives_it(lab, model, students):
    config, behind = lab.folder / "router.toml", '[[model]]\nalias = "big"\n'
    config.write_text('version = 1\n[[model]]\nalias = "student"\nfallback = "big"\n' + behind)
    etcd = lab.etcd()
    shared = ["--etcd", etcd.url, "-t", 1]
    student = lab.worker(*shared, "-m", json.loads(students[0]), "-a", "student")
    big = lab.worker(*shared, "-m", model, "-a", "big", "-c", 512)
    router = lab.router("--etcd", etcd.url, "--config", config)
    router.wait_ready(student, big)
    assert route(ask(router, CHAT, chat(None))) == ("student", None)
    student.kill()
    router.wait_for_state(student, "unreachable")
    reply = ask(router, CLASSIFY, {"model": "student", "input": KNOWN})
    assert route(reply) == ("big", "no_worker") and reply["data"][0]["label"] in LABELS


@pytest.fixture(scope="module")
def workers(module_lab, students):
    flags = ["-m", json.loads(students[0]), "-a", "student", "-t", 1]
    return [module_lab.worker(*flags) for _ in range(2)]


def test_a_label_is_sent_once_and_keeps_its_verdict_if_its_worker_is_lost(lab, workers):
    with Wires() as wires:
        router = lab.router(*(f"--worker={wires.to(worker.address)}" for worker in workers))
        router.wait_ready(*workers)
        whole = ask(router, CHAT, chat("student", FOREIGN))
        wires.cut_after(1)
        resumed = ask(router, CHAT, chat("student", FOREIGN))
        assert (resumed["choices"], resumed["drover"]) == (whole["choices"], whole["drover"])
        assert router.metric("drover_failovers_total") == 1


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="needs grpcurl")
def test_a_router_that_would_not_heed_its_verdict_is_refused(lab, workers):
    lab.router(f"--worker={workers[0].address}").wait_ready()
    request = {
        "envelope": {"model": "student"},
        "chat": {"messages": [{"role": "user", "content": KNOWN}]},
        "format": {"choice": {"labels": LABELS}},
    }
    command = ["grpcurl", "-plaintext", "-d", json.dumps(request), workers[0].address]
    event = json.loads(subprocess.check_output([*command, "drover.v1.Worker/Generate"]))
    assert "newer router" in event["refused"]["message"]

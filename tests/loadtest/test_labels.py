"""A real classifier, load-tested through each route that gives a label."""

import json

import pytest

from clients.common import converted

LABELS = ["NEGATIVE", "POSITIVE"]
ASKING = {"type": "choice", "instructions": "How does the writer feel?"}
QUESTIONS = {
    "/classify": None,
    "/v1/decisions": [ASKING | {"choices": [{"value": label} for label in LABELS]}],
    "/v1/systemone": {"mood": ASKING | {"criteria": dict.fromkeys(LABELS)}},
}
# The last row's label is wrong on purpose.
ROWS = [("A wonderful film.", "POSITIVE"), ("Dull and awful.", "NEGATIVE"), ("Superb!", "NEGATIVE")]


@pytest.fixture(scope="module")
def server(module_lab):
    model = converted("distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    return module_lab.serve("-m", model, "-t", 1, "--hourly-usd", 3.6)


@pytest.mark.parametrize("route", QUESTIONS)
def test_a_table_and_whole_requests_are_scored_alike(server, measure, table, tmp_path, route):
    body = {"questions": QUESTIONS[route]} if QUESTIONS[route] else {}
    flags = ["--prompt", "{{text}}", "--expect", "exact=label", "--body", json.dumps(body)]
    dataset = table(("text", "label"), *ROWS)
    from_table = measure(server.url, "--dataset", dataset, "--endpoint", route, *flags)
    field = "state" if route == "/v1/systemone" else "input"
    lines = ({"url": route, "body": body | {field: text}, "expect": label} for text, label in ROWS)
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, lines)))
    from_requests = measure(server.url, "--dataset", tmp_path / "rows.jsonl", "--fresh-cache")

    for results in (from_table, from_requests):
        records = results["requests"]
        assert [record["answer"] for record in records] == ["POSITIVE", "NEGATIVE", "POSITIVE"]
        assert [record["outcome"] for record in records] == ["accepted", "accepted", "wrong"]
        assert all(record["confidence"] > 0.9 for record in records)
        assert results["summary"]["tokens"]["prompt_tokens"] > 0
        assert results["stages"][0]["ledger"]["requests"] == 3

"""What a dataset and the flags around it make the tester send."""

import json

import pytest

HEADER = ("text", "label")
SCORED = ["--prompt", "Sort: {{text}}", "--expect", "exact=label"]


@pytest.fixture
def sent(stand_in, measure):
    """Returns the bodies that a run sent, and its warnings as one text."""
    stand_in.answer = lambda _: "yes"

    def run(*flags):
        stand_in.requests.clear()
        warnings = measure(stand_in.url, *flags)["warnings"]
        return [body for _, body in stand_in.requests], " ".join(warnings)

    return run


def turns(body):
    return [(message["role"], message["content"]) for message in body["messages"]]


def test_few_shot_examples_become_turns(sent, table):
    dataset = table(HEADER, ("rain", "wet"), ("sand", "dry"))
    examples = table(("Label", "Text"), ("wet", "sea"), ("dry", "sand"), name="examples.csv")
    flags = ["--dataset", dataset, "--few-shot", examples, "--system", "Be brief."]
    bodies, warnings = sent(*flags, *SCORED)

    assert turns(bodies[0]) == [
        ("system", "Be brief."),
        ("user", "Sort: sea"),
        ("assistant", "wet"),
        ("user", "Sort: sand"),
        ("assistant", "dry"),
        ("user", "Sort: rain"),
    ]
    assert "examples include 1 of 2 rows" in warnings
    bodies, _ = sent(*flags, "--prompt", "{{text}}", "--expect", "json.kind=label")
    assert turns(bodies[0])[2] == ("assistant", '{"kind": "wet"}')


def test_a_column_in_the_body_or_the_system_message_is_filled(sent, table):
    awkward = 'a "b"\n\\ {{who}}'
    dataset = table(("text", "who"), (awkward, "Ann"))
    messages = [{"role": "assistant", "content": "Hi"}, {"role": "user", "content": "{{text}}"}]
    body = json.dumps({"messages": messages, "user": "{{who}}", "stop": ["\\{{end}}"]})
    [request], warnings = sent("--dataset", dataset, "--body", body)

    assert turns(request) == [("assistant", "Hi"), ("user", awkward)]
    assert (request["user"], request["stop"], warnings) == ("Ann", ["{{end}}"], "")
    [request], _ = sent("--dataset", dataset, "--prompt", "{{text}}", "--system", "For {{who}}")
    assert turns(request)[0] == ("system", "For Ann")


def test_flags_that_cannot_be_honoured_are_refused(stand_in, loadtest, table, rows):
    csv = ["--dataset", table(HEADER, ("a", "b")), "--prompt", "{{text}}"]
    for flags, message in [
        ([*csv, "--body", '{"user": "{{who}}"}'], "no column is named `who`"),
        (["--dataset", rows("a"), "--body", '{"user": "{{who}}"}'], "--body names {{who}}"),
        (["--synthetic", "4:4", "--system", "{{who}}"], "--system names {{who}}"),
        ([*csv, "--few-shot", csv[1]], "has no answer to show"),
        ([*csv, "--system", "a", "--body", '{"messages": []}'], "would undo --system"),
        ([*csv, "--fresh-cache", "--body", '{"cache_salt": "a"}'], "would undo --fresh-cache"),
        ([*csv, "--endpoint", "/classify", "--system", "Sort"], "only a chat takes --system"),
        ([*csv, "--endpoint", "/v1/decisions"], "`row-1` is a decision with no `questions`"),
        ([*csv, *SCORED, "--endpoint", "/v1/embeddings"], "an embedding has no text to score"),
    ]:
        assert message in loadtest("run", "--url", stand_in.url, *flags, status=1)
    assert not stand_in.requests


def test_a_rows_output_tokens_set_its_length(sent, table, tmp_path):
    lines = [
        {"prompt": "a", "output_tokens": 7},
        {"prompt": "b", "output_tokens": 9, "expect": "x"},
    ]
    dataset = tmp_path / "lengths.jsonl"
    dataset.write_text("\n".join(map(json.dumps, lines)))
    (free, scored), warnings = sent("--dataset", dataset)

    assert (free["max_tokens"], free["ignore_eos"], scored["max_tokens"]) == (7, True, 9)
    assert "output_tokens" not in free and "ignore_eos" not in scored and not warnings
    bodies, _ = sent("--dataset", table(("prompt", "Output tokens"), ("a", 5), ("b", "")))
    assert [body.get("max_tokens") for body in bodies] == [5, None]


def test_fields_and_columns_that_do_nothing_are_named(sent, table, tmp_path):
    dataset = tmp_path / "slips.jsonl"
    bare = {"prompt": "a", "answer": "b", "temperature": 0}
    batch = {"body": {"messages": [{"content": "b"}]}, "max_tokens": 3}
    dataset.write_text(f"{json.dumps(bare)}\n{json.dumps(batch)}")
    _, warnings = sent("--dataset", dataset)

    assert "not used: `max_tokens`." in warnings and "or refuse: `answer`." in warnings
    _, warnings = sent("--dataset", table(("id", "prompt", "label"), (1, "a", "b")))
    assert warnings == "table.csv has columns that are not used: `label`."


def test_a_fresh_cache_sets_apart_each_run_and_each_pass(sent, rows):
    flags = ["--dataset", rows("a", "b"), "--requests", 4]
    salts = [body["cache_salt"] for _ in "12" for body in sent(*flags, "--fresh-cache")[0]]
    assert salts[::2] == salts[1::2] and len(set(salts)) == 4

    bodies, warnings = sent(*flags, "--fresh-cache=prefix", "--system", "Obey.")
    starts = [turns(body)[0][1] for body in bodies]
    assert starts[0] == starts[1] != starts[2] and starts[0].endswith("] Obey.")
    assert "cache_salt" not in bodies[0] and "repeated" not in warnings


def test_a_rate_may_have_its_thousands_set_apart(stand_in, rows, measure, loadtest):
    flags = ["--dataset", rows("right", "right")]
    stages = measure(stand_in.url, *flags, "--rate", "1,500/min,3,000/min")["stages"]
    assert [stage["load"]["rate"] for stage in stages] == [25, 50]
    assert "one rate or several" in loadtest("run", *flags, "--rate", "5,1,000", status=2)

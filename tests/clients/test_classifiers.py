"""Classifiers from the hub. scripts/reference/classifiers.py makes the reference values."""

import json
import subprocess
from pathlib import Path

import pytest

from clients.common import CHAT, EMBED, RERANKER, ask, converted, refusal
from support import setting

REFERENCE = json.loads((Path(__file__).parent / "classifiers.json").read_text())
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
CLASSIFY, TEXTS = "/classify", REFERENCE["texts"]
GOOD = {"model": "sentiment", "input": TEXTS[0]}


def multi_label(converted_file, folder):
    """The same weights, with a config.json that has each label scored apart."""
    commit = Path(converted_file).parents[1]
    for file in (commit.parents[1] / "snapshots" / commit.name).iterdir():
        (folder / file.name).symlink_to(file)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").unlink()
    config["problem_type"] = "multi_label_classification"
    (folder / "config.json").write_text(json.dumps(config))
    command = [setting("DROVER_BIN"), "quantize", folder, "-o", folder / "tags.gguf"]
    subprocess.run(command, check=True)
    return str(folder / "tags.gguf")


@pytest.fixture(scope="module")
def api(module_lab, tmp_path_factory):
    files = {"sentiment": converted(SENTIMENT), "reranker": converted(RERANKER)}
    files["tags"] = multi_label(files["sentiment"], tmp_path_factory.mktemp("tags"))
    tables = (f'[[model]]\nalias = "{n}"\nmodel = {json.dumps(f)}\n' for n, f in files.items())
    config = module_lab.folder / "models.toml"
    config.write_text("version = 1\n" + "".join(tables))
    return module_lab.serve("--config", config, "-t", 1).client


@pytest.mark.parametrize("name", ["sentiment", "tags", "reranker"])
def test_labels_probabilities_and_logits_match_transformers(api, name):
    body, cases = {"model": name, "input": TEXTS}, REFERENCE[name]
    reply, raw = ask(api, CLASSIFY, body), ask(api, CLASSIFY, body | {"use_activation": False})
    assert reply["usage"]["prompt_tokens"] == sum(case["tokens"] for case in cases)
    for index, (case, item, logits) in enumerate(
        zip(cases, reply["data"], raw["data"], strict=True)
    ):
        assert (item["index"], item["label"]) == (index, case["label"])
        assert item["num_classes"] == len(case["probs"])
        assert item["probs"] == pytest.approx(case["probs"], abs=0.002)
        assert logits["probs"] == pytest.approx(case["logits"], abs=0.01)


def test_a_result_is_the_same_in_a_list_alone_and_from_token_ids(api):
    [listed, _] = ask(api, CLASSIFY, GOOD | {"input": TEXTS[:2]})["data"]
    text = {"model": "sentiment", "content": TEXTS[0], "add_special": True}
    for given in [TEXTS[0], ask(api, "/tokenize", text)["tokens"]]:
        assert ask(api, CLASSIFY, GOOD | {"input": given})["data"] == [listed]


def test_the_model_list_has_the_labels(api):
    model = api.get("/v1/models/sentiment").json()
    assert (model["capabilities"], model["labels"]) == (["classify"], ["NEGATIVE", "POSITIVE"])


def test_a_long_text_is_refused_unless_it_may_be_truncated(api):
    body = GOOD | {"input": ["Fine.", "dull " * 600 + "superb " * 10]}
    error = refusal(api, CLASSIFY, body)
    assert error["code"] == "context_length_exceeded" and "input[1]" in error["message"]
    for side, label in [("right", "NEGATIVE"), ("left", "POSITIVE")]:
        limit = {"truncate_prompt_tokens": 8, "truncation_side": side}
        short, long = ask(api, CLASSIFY, body | limit)["data"]
        assert "truncated" not in short
        assert (long["label"], long["truncated"]["kept_tokens"]) == (label, 8)


def test_each_input_is_judged_and_the_request_by_its_worst(api):
    reply = ask(api, CLASSIFY, GOOD | {"input": TEXTS[:2], "min_confidence": 0.99})
    assert [item["drover"]["outcome"] for item in reply["data"]] == ["accepted", "low_quality"]
    assert reply["drover"] == reply["data"][1]["drover"]
    assert reply["drover"]["failed_rule"] == "confidence"


def test_a_chat_that_chooses_among_its_labels_is_answered_if_it_picks_one(api):
    body = {"messages": [{"role": "user", "content": TEXTS[1]}], "choice": ["POSITIVE", "NEGATIVE"]}
    reply = ask(api, CHAT, body | {"model": "sentiment"})
    assert reply["choices"][0]["message"]["content"] == "NEGATIVE"
    assert "/classify" in refusal(api, CHAT, body | {"model": "tags"})["message"]


def test_what_cannot_be_honoured_is_refused_by_name(api, fleet):
    for field, value in [("add_special_tokens", False), ("priority", 1), ("input", [])]:
        assert refusal(api, CLASSIFY, GOOD | {field: value})["param"] == field
    assert refusal(api, EMBED, GOOD)["param"] == "model"
    for name in ["chat", "embedder"]:
        assert refusal(fleet.client, CLASSIFY, GOOD | {"model": name})["param"] == "model"

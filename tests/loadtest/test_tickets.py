"""The script that makes docs/cost.md's datasets, on made-up files of BANKING77's form."""

import json
import runpy
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "tickets.py"


def test_both_forms_of_the_dataset_run(lab, table, stand_in, measure, tmp_path):
    intents = runpy.run_path(str(SCRIPT))["INTENTS"]
    for name in ["train", "test"]:
        rows = [(f"{name}, {intent}", intent) for intent in [*intents, "another"]]
        table(("text", "category"), *rows, name=f"{name}.csv")
    assert lab.run(sys.executable, SCRIPT, tmp_path).wait() == 0

    assert (tmp_path / "training.csv").read_text().count("train, ") == 8

    stand_in.answer = lambda text: json.dumps({"intent": text.split()[-1]})
    whole = measure(stand_in.url, "--dataset", tmp_path / "tickets.jsonl")
    flags = ["--dataset", tmp_path / "tickets.csv", "--few-shot", tmp_path / "examples.csv"]
    flags += ["--prompt", "{{text}}", "--expect", "json.intent=category"]
    parts = measure(stand_in.url, *flags, "--body", (tmp_path / "body.json").read_text())

    for results in (whole, parts):
        assert (results["summary"]["sent"], results["summary"]["accepted"]) == (8, 8)
        assert not any("not used" in text or "flatters" in text for text in results["warnings"])
    first, second = (stand_in.requests[turn][1]["messages"] for turn in (0, 8))
    assert first[1:] == second and len(second) == 17

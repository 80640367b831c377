#!/usr/bin/env python3
"""Measures `drover distill`: its time, and what its students do with texts that they never saw.

TRAIN and TEST are tables with a text and a label in each row, under a header, such as BANKING77's
train.csv and test.csv. Each student is served, and asked through /classify.

With --splits N it checks the promise itself instead. It pools the two tables, and N times draws
--rows of them to distill from. The other rows stand for the traffic.
"""

import argparse
import csv
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import Lab, Router

BATCH = 64


class Example(NamedTuple):
    text: str
    label: str


class Score(NamedTuple):
    texts: int
    answered: int
    right: int

    @property
    def accuracy(self) -> float:
        return self.right / max(self.answered, 1)


def read_table(path: Path) -> list[Example]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [Example(*row[:2]) for row in list(csv.reader(file))[1:] if row]


def read_foreign(path: Path) -> list[str]:
    """The last messages of requests in batch form, or else the lines of a text."""
    lines = [line for line in path.read_text(encoding="utf-8").splitlines() if line.strip()]
    if path.suffix == ".jsonl":
        return [json.loads(line)["body"]["messages"][-1]["content"] for line in lines]
    return lines


def python_manual() -> list[str]:
    """Sentences of prose that every machine has."""
    text = " ".join(" ".join(topics.values()).split())
    sentences = sorted(set(re.findall(r"(?<=\. )[A-Z][a-z ,]{30,200}\.", text)))
    return random.Random(1).sample(sentences, min(len(sentences), 300))


class Bench:
    def __init__(self, binary: str, folder: Path, flags: list[str]) -> None:
        self.binary, self.folder, self.flags = binary, folder, flags
        self.student = folder / "student.gguf"

    def distill(self, examples: list[Example], target: float, seed: int) -> float | None:
        """The seconds that it took, or None if it could not promise the target."""
        table = self.folder / "examples.csv"
        with table.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([Example._fields, *examples])
        words = ["--dataset", table, "--target-accuracy", target, "--seed", seed]
        command = [self.binary, "distill", *map(str, words), "--out", str(self.student)]
        began = time.monotonic()
        done = subprocess.run([*command, *self.flags], capture_output=True, text=True)
        if done.returncode and "cannot be promised from" not in done.stderr:
            sys.exit(done.stderr)
        return None if done.returncode else time.monotonic() - began

    def lab(self) -> Lab:
        return Lab(Path(tempfile.mkdtemp(dir=self.folder)), self.binary)


def labels(server: Router, texts: list[str]) -> list[str | None]:
    """The student's label for each text, or None where it would pass the text on."""
    items = []
    for start in range(0, len(texts), BATCH):
        reply = server.client.post("/classify", {"input": texts[start : start + BATCH]})
        items += reply.json()["data"]
    return [item["label"] if item["drover"]["outcome"] == "accepted" else None for item in items]


def score(server: Router, examples: list[Example]) -> Score:
    answers = labels(server, [example.text for example in examples])
    right = sum(answer == example.label for answer, example in zip(answers, examples, strict=True))
    return Score(len(examples), len(answers) - answers.count(None), right)


def cpu_seconds(server: Router) -> float:
    fields = Path(f"/proc/{server.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def measure(
    bench: Bench, args: argparse.Namespace, train: list[Example], test: list[Example]
) -> None:
    foreign = {path.name: read_foreign(path) for path in args.foreign}
    foreign["Python's manual"] = python_manual()
    for target in args.targets:
        if (seconds := bench.distill(train, target, args.seed)) is None:
            print(f"target {target}: cannot be promised")
            continue
        size = bench.student.stat().st_size / 1e6
        print(f"target {target}: {len(train)} rows in {seconds:.1f} s, {size:.0f} MB")
        with bench.lab() as lab:
            server = lab.serve("-m", bench.student, "-t", "1")
            before = cpu_seconds(server)
            found = score(server, test)
            rate = len(test) / (cpu_seconds(server) - before)
            print(f"  answered {found.answered / found.texts:.1%} of {found.texts} test texts")
            print(f"  right on {found.accuracy:.2%} of those")
            print(f"  {rate:.0f} texts a CPU second")
            for name, texts in foreign.items():
                passed = labels(server, texts).count(None) / len(texts)
                print(f"  passed on {passed:.1%} of {len(texts)} texts from {name}", flush=True)


def check_promise(bench: Bench, args: argparse.Namespace, pool: list[Example]) -> None:
    for target in args.targets:
        scores = []
        for seed in range(args.seed, args.seed + args.splits):
            rows = random.Random(seed).sample(pool, len(pool))
            if bench.distill(rows[: args.rows], target, seed) is not None:
                with bench.lab() as lab:
                    server = lab.serve("-m", bench.student)
                    scores.append(score(server, rows[args.rows :][: args.traffic]))
        print(f"target {target}: {len(scores)} of {args.splits} draws gave a student")
        if scores:
            accuracies = [found.accuracy for found in scores]
            answered = sum(found.answered / found.texts for found in scores) / len(scores)
            print(f"  they answered {answered:.1%} of {scores[0].texts} other texts, on average")
            print(f"  right on {min(accuracies):.1%} to {max(accuracies):.1%} of those")
            print(f"  {sum(it < target for it in accuracies)} fell below the target", flush=True)


def main() -> None:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument(
        "--foreign", type=Path, nargs="*", default=[], help="texts of other domains"
    )
    parser.add_argument("--targets", type=float, nargs="+", default=[0.95, 0.98])
    parser.add_argument("--only", nargs="+", metavar="LABEL", help="keep only these labels' rows")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--splits", type=int, default=0)
    parser.add_argument("--rows", type=int, default=1000, help="to distill from in each split")
    parser.add_argument("--traffic", type=int, default=3000, help="the most to test each split on")
    parser.add_argument("--encoder")
    binary = os.environ.get("DROVER_BIN", Path(__file__).parents[1] / "target/release/drover")
    parser.add_argument("--drover", default=binary)
    args = parser.parse_args()

    train, test = (
        [row for row in read_table(path) if not args.only or row.label in args.only]
        for path in (args.train, args.test)
    )
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--encoder", args.encoder] if args.encoder else []
        bench = Bench(str(Path(args.drover).resolve()), Path(folder), flags)
        if args.splits:
            check_promise(bench, args, train + test)
        else:
            measure(bench, args, train, test)


if __name__ == "__main__":
    main()

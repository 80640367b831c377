#!/usr/bin/env python3
"""Makes the datasets of docs/cost.md from BANKING77's train.csv and test.csv.

BANKING77 is by Casanueva et al. (2020), published by PolyAI under CC BY 4.0 at
https://github.com/PolyAI-LDN/task-specific-datasets. Its messages and labels are theirs.

    tickets.csv     the test messages of eight intents, mixed
    training.csv    the training messages of those intents, for drover distill
    examples.csv    a training message for each intent, for --few-shot
    body.json       fields for --body, which hold an answer to the eight intents
    tickets.jsonl   tickets and examples together, as whole requests with a JSON schema
    warmup.jsonl    one such request about another message, to fill the prefix cache
"""

import argparse
import csv
import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

INTENTS = [
    "cancel_transfer",
    "card_arrival",
    "exchange_rate",
    "lost_or_stolen_card",
    "pin_blocked",
    "request_refund",
    "terminate_account",
    "transaction_charged_twice",
]
INSTRUCTION = f"Name the intent of a bank customer's message, in JSON: {', '.join(INTENTS)}."
SCHEMA = {
    "type": "object",
    "properties": {"intent": {"enum": INTENTS}},
    "required": ["intent"],
    "additionalProperties": False,
}


class Ticket(NamedTuple):
    text: str
    category: str


def read(path: Path) -> list[Ticket]:
    """In the order of their digests, which is mixed and the same everywhere."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = [row for row in csv.reader(file) if len(row) == 2 and row[1] in INTENTS]
    tickets = [Ticket(text.strip(), category) for text, category in rows]
    if missing := set(INTENTS) - {ticket.category for ticket in tickets}:
        raise SystemExit(f"{path} is not BANKING77's: it has no message for {min(missing)}")
    return sorted(tickets, key=lambda ticket: hashlib.sha256(ticket.text.encode()).digest())


def write_table(path: Path, tickets: list[Ticket]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([Ticket._fields, *tickets])


def request(ticket: Ticket, examples: list[Ticket]) -> dict[str, Any]:
    turns = [("system", INSTRUCTION)]
    for example in examples:
        turns += [("user", example.text), ("assistant", json.dumps({"intent": example.category}))]
    turns.append(("user", ticket.text))
    schema = {"name": "ticket", "schema": SCHEMA}
    body = {
        "messages": [{"role": role, "content": content} for role, content in turns],
        "temperature": 0,
        "max_tokens": 32,
        "response_format": {"type": "json_schema", "json_schema": schema},
    }
    expect = {"json": {"intent": ticket.category}}
    return {"url": "/v1/chat/completions", "body": body, "expect": expect}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="has the two files, and gets the others")
    folder = parser.parse_args().folder
    try:
        training, tickets = read(folder / "train.csv"), read(folder / "test.csv")
    except OSError as error:
        raise SystemExit(f"{error}; docs/cost.md says where to get it") from None
    examples = [next(t for t in training if t.category == intent) for intent in INTENTS]
    write_table(folder / "tickets.csv", tickets)
    write_table(folder / "training.csv", training)
    write_table(folder / "examples.csv", examples)
    (folder / "body.json").write_text(json.dumps({"temperature": 0, "choice": INTENTS}))
    lines = (json.dumps(request(ticket, examples)) + "\n" for ticket in tickets)
    (folder / "tickets.jsonl").write_text("".join(lines))
    warmup = request(Ticket("Hello", INTENTS[0]), examples)
    (folder / "warmup.jsonl").write_text(json.dumps({"body": warmup["body"]}) + "\n")
    print(f"{len(tickets)} tickets and {len(examples)} examples are in {folder}")


if __name__ == "__main__":
    main()

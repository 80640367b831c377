"""Makes tests/clients/classifiers.json: what transformers' pipeline computes in F32.

Needs torch and transformers. Usage: classifiers.py
"""

import json
from pathlib import Path
from typing import Any

from revisions import REVISIONS
from transformers import AutoModelForSequenceClassification, AutoTokenizer, pipeline

OUTPUT = Path(__file__).resolve().parents[2] / "tests/clients/classifiers.json"
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
# Each model's repository, and the fields that are changed in its config.json.
MODELS: dict[str, tuple[str, dict[str, str]]] = {
    "sentiment": (SENTIMENT, {}),
    "tags": (SENTIMENT, {"problem_type": "multi_label_classification"}),
    "reranker": ("cross-encoder/ms-marco-MiniLM-L6-v2", {}),
}
TEXTS = [
    "A warm, funny film about a drover and her sheep.",
    "Two hours that I will never get back.",
    "The market opens at nine.",
    "",
    "Crème BRÛLÉE, naïve İstanbul — “¿qué?” 東京タワー 🦀\tzero\u200bwidth\r\n$3.50 e=mc²",
    f"unaffable [MASK] ##tag {'x' * 101} don't",
    " ".join(f"On day {day} the flock walked {day * 7 % 23} miles." for day in range(20)),
]


def results(repository: str, fields: dict[str, str]) -> list[dict[str, Any]]:
    revision = REVISIONS[repository]
    tokenizer = AutoTokenizer.from_pretrained(repository, revision=revision)
    model = AutoModelForSequenceClassification.from_pretrained(
        repository, revision=revision, **fields
    )
    classify = pipeline("text-classification", model=model, tokenizer=tokenizer, top_k=None)

    def scores(text: str, **options: str) -> list[float]:
        by_label = {item["label"]: item["score"] for item in classify([text], **options)[0]}
        return [round(by_label[label], 6) for label in model.config.id2label.values()]

    return [
        {
            "tokens": len(tokenizer(text)["input_ids"]),
            "label": classify([text])[0][0]["label"],
            "probs": scores(text),
            "logits": scores(text, function_to_apply="none"),
        }
        for text in TEXTS
    ]


def main() -> None:
    reference = {"texts": TEXTS} | {name: results(*model) for name, model in MODELS.items()}
    OUTPUT.write_text(json.dumps(reference, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()

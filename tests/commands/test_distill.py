"""`drover distill` on the real encoder, with a stand-in for the teacher."""

import csv
import json
import re
import subprocess
import threading
from pathlib import Path
from typing import NamedTuple

import pytest

from commands.stand_ins import StandIn
from support import pinned, setting, wait_until

TABLE = Path(__file__).parents[2] / "examples/datasets/intents.csv"
ROWS = list(csv.reader(TABLE.read_text().splitlines()))[1:]
LABELS = ["billing", "delivery", "login", "return"]
COLUMNS = ["--text", "message", "--label", "topic"]
KEY = "sk-teacher-0123456789"


@pytest.fixture(scope="module")
def plain(module_lab):
    name = pinned("sentence-transformers/all-MiniLM-L6-v2:Q8_0")
    done = subprocess.run(
        [setting("DROVER_BIN"), "distill", "--dataset", TABLE, *COLUMNS, "--encoder", name]
        + ["--target-accuracy", "0.9", "--out", module_lab.folder / "plain.gguf"],
        check=True,
        capture_output=True,
        text=True,
    )
    facts = subprocess.check_output([setting("DROVER_BIN"), "inspect", name, "--json"])
    return Plain(json.loads(facts)["path"], module_lab.folder / "plain.gguf", done.stdout)


class Plain(NamedTuple):
    """The encoder's file, and the student that it gives on the clean table."""

    encoder: str
    student: Path
    printed: str


@pytest.fixture
def words(plain):
    """A command line that makes s.gguf."""

    def words(dataset, *flags, target=0.9):
        fixed = ["--encoder", plain.encoder, "--target-accuracy", target, "--out", "s.gguf"]
        return ["distill", "--dataset", dataset, *fixed, *flags]

    return words


def table(user, rows, name="rows.csv", **options):
    with (user.home / name).open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, **options).writerows([["message", "topic"], *rows])
    return name


def requests(user, rows, change=lambda _line, _row: None):
    schema = {"type": "object", "properties": {"topic": {"enum": [*LABELS, "other"]}}}
    lines = []
    for line, (text, label) in enumerate(rows, 1):
        messages = [{"role": "system", "content": "Sort."}, {"role": "user", "content": text}]
        form = {"type": "json_schema", "json_schema": {"name": "topic", "schema": schema}}
        body = {"messages": messages, "response_format": form}
        row = {"url": "/v1/chat/completions", "body": body, "expect": {"json": {"topic": label}}}
        change(line, row)
        lines.append(json.dumps(row))
    (user.home / "rows.jsonl").write_text("\n".join(lines))
    return "rows.jsonl"


class Teacher(StandIn):
    """Knows the table's labels. `fault` may take a request, and then returns True."""

    def __init__(self):
        super().__init__()
        self.answered, self.fault = [], lambda _request, _text: False

    def answer(self, request):
        if request.path == "/v1/models":
            return request.reply({"data": [{"id": "sage"}]})
        body = json.loads(request.rfile.read(int(request.headers["content-length"])))
        text = body["messages"][-1]["content"]
        if not self.fault(request, text):
            self.answered.append(body)
            message = {"content": json.dumps({"label": dict(ROWS)[text]})}
            usage = {"prompt_tokens": 100, "completion_tokens": 5}
            request.reply({"choices": [{"message": message}], "usage": usage})


@pytest.fixture
def teacher():
    with Teacher() as teacher:
        yield teacher


def taught(teacher):
    return ["--text", "message", "--labels", ",".join(LABELS), "--teacher", teacher.url]


def test_a_student_shows_its_promise_and_holds_no_text(user, plain):
    facts = user.json("inspect", plain.student)["student"]
    assert facts["labels"] == LABELS and facts["target"] == 0.9
    assert facts["training_rows"] == facts["calibration_rows"] == 100
    assert facts["answered"] >= 90 and facts["right"] >= 0.95 * facts["answered"]
    promise = "at least 90% accuracy on the texts that it answers"
    assert promise in plain.printed and promise in user.run("inspect", plain.student).stdout
    assert f"{facts['answered']}% of 100 calibration texts" in plain.printed
    assert f"drover serve {plain.student}" in plain.printed
    data = plain.student.read_bytes().lower()
    assert not [text for text, _ in ROWS[:20] if text.lower().encode() in data]


def test_order_threads_copies_and_spelling_change_no_byte(user, words, plain):
    rows = [*ROWS[::-1], *ROWS[:50], ["", "login"]]
    rows[0] = [rows[0][0], f" {rows[0][1].upper()}"]
    done = user.run(*words(table(user, rows, delimiter=";"), *COLUMNS, "-t", "1"))
    assert (user.home / "s.gguf").read_bytes() == plain.student.read_bytes()
    for warning in ["50 duplicate rows", "case or spacing", "(line 2)", "a label: line 252"]:
        assert warning in done.stderr


def test_too_few_rows_write_no_file_and_say_what_would_do(user, words):
    # Copies in another case are no new evidence.
    rows = ROWS[:80] + [[text.upper() + "!", label] for text, label in ROWS[:80]]
    rows += [[ROWS[0][0], "<img src=x>"]]
    (user.home / "s.gguf").write_text("the last one")
    command = words(table(user, rows), *COLUMNS, "--report", "r.html", target=0.95)
    error = user.refusal(*command)
    assert (user.home / "s.gguf").read_text() == "the last one"
    assert "cannot be promised from 80 distinct texts" in error and "38 more" in error
    assert "lines 2, 82, 162 (`<img src=x>`" in error and "`<img src=x>` (1)" in error
    page = (user.home / "r.html").read_text()
    assert "&lt;img src=x&gt;" in page and "<img" not in page and "<polyline" in page

    offered = re.search(r"--target-accuracy (0\.\d+)", error)[1]
    user.run(*words("rows.csv", *COLUMNS, target=offered))
    assert user.json("inspect", "s.gguf")["student"]["target"] == float(offered)


def test_requests_give_their_labels_and_instructions(user, words):
    done = user.run(*words(requests(user, ROWS)))
    facts = user.json("inspect", "s.gguf")["student"]
    assert facts["labels"] == [*LABELS, "other"] and len(facts["instructions_sha256"]) == 64
    assert "`other` (0)" in done.stderr

    def reworded(line, row):
        row["body"]["messages"][0]["content"] += "!" * (line == 7)

    assert "line 7: this request's instructions" in user.refusal(
        *words(requests(user, ROWS, reworded))
    )
    unknown = requests(user, [*ROWS[:2], ["Hi", "greeting"]])
    assert "line 3: the label `greeting`" in user.refusal(*words(unknown))
    assert "leave out --text" in user.refusal(*words(unknown, "--text", "message"))


def test_mistakes_are_named_and_no_input_is_replaced(user, words, plain):
    name = table(user, ROWS)
    before = (user.home / name).read_bytes()
    for flags, cause in [
        ([], "no column is named `text` among: message, topic"),
        ([*COLUMNS, "--out", name], "--out would replace an input"),
        ([*COLUMNS, "--report", name], "--report would replace an input"),
        ([*COLUMNS, "--report", "./s.gguf"], "must be different files"),
        ([*COLUMNS, "--encoder", plain.student], "another student"),
        ([*COLUMNS, "--labels", "billing,login"], "is not among `billing`, `login`"),
    ]:
        assert cause in user.refusal(*words(name, *flags))
    assert (user.home / name).read_bytes() == before
    assert [path.name for path in user.home.iterdir()] == [name]
    assert "two or more" in user.refusal(*words(table(user, [["a", "x"], ["b", "X"]]), *COLUMNS))


def test_a_teachers_answers_survive_ctrl_c_and_are_never_stale(user, words, teacher):
    held, release = [], threading.Event()

    def hold(_request, text):
        if len(teacher.answered) >= 50:
            held.append(text)
            release.wait(60)

    teacher.fault = hold
    prices = ["--input-usd-per-million", "2", "--output-usd-per-million", "10"]
    command = words(TABLE, *taught(teacher), *prices, "--concurrency", "2")
    terminal = user.terminal(*command)
    wait_until(lambda: terminal.read() and len(held) == 2, "both requests are held")
    terminal.expect(" of 200 texts")
    terminal.type("\x03")
    terminal.expect("finishing the requests in flight")
    release.set()
    terminal.expect("the same command goes on")
    assert terminal.wait() == 130 and not (user.home / "s.gguf").exists()
    first = len(teacher.answered)

    done = user.run(*command)
    assert len(teacher.answered) == 200 and f"({first} in earlier runs)" in done.stderr
    cost = float(re.search(r"costing \$([\d.]+)", done.stderr)[1])
    assert cost == pytest.approx((200 - first) * 250e-6, rel=0.01)
    shown = done.stdout + user.run("inspect", "s.gguf").stdout
    assert "at least 90% agreement with the teacher" in shown and "ccuracy" not in shown
    assert re.search(r"^80%\s+\d+%", shown, re.M) and re.search(r"teacher\s+sage", shown)

    teacher.fault = lambda request, _text: request.reply(b"no", 403) or True
    for other in [["--teacher-model", "another"], ["--instructions", "Sort."]]:
        assert "403 Forbidden" in user.refusal(*command, *other)


def test_a_teacher_is_retried_and_its_refusals_are_reported(user, words, teacher):
    tries = {ROWS[0][0]: [429, 500], ROWS[1][0]: [400]}

    def stumble(request, text):
        if request.headers["authorization"] != f"Bearer {KEY}":
            request.reply({"error": {"message": request.headers["authorization"]}}, 401)
        elif tries.get(text):
            request.reply(b"", tries[text].pop())
        else:
            return False
        return True

    teacher.fault = stumble
    command = words(requests(user, ROWS), "--teacher", teacher.url, "--teacher-api-key")
    assert "401 Unauthorized: Bearer <key>" in user.refusal(*command, "sk-wrong-key")
    done = user.run(*command, KEY)
    assert len(teacher.answered) == 199 and "gave no label for line 2." in done.stderr
    assert "refused line 2: 400 Bad Request" in done.stderr
    assert teacher.answered[0]["messages"][0]["content"] == "Sort."
    assert KEY not in (user.home / "s.gguf.teacher.jsonl").read_text()


def test_a_teacher_is_not_paid_for_nothing(user, words, teacher):
    error = user.refusal(*words(TABLE, *taught(teacher), target=0.99))
    assert "398 more" in error and "97% agreement" in error and not teacher.answered

    asked = []

    def ramble(request, text):
        asked.append(text)
        request.reply({"choices": [{"message": {"content": "Sorry to hear that."}}]})
        return True

    teacher.fault = ramble
    assert "Sorry to hear that." in user.refusal(*words(TABLE, *taught(teacher)))
    assert len(asked) < 40

    # Once it is mended, none of those answers counts against the student.
    teacher.fault = lambda _request, _text: False
    user.run(*words(TABLE, *taught(teacher)))
    assert len(teacher.answered) == 200


def test_repeats_and_unknown_scripts_are_named(user, words, plain):
    assert "near copies" not in plain.printed and "every duplicate" not in plain.printed
    rows = [[f"Ticket {number}: {text}", label] for text, label in ROWS[:20] for number in range(5)]
    rows += [[ROWS[0][0], label] for label in LABELS] * 25
    printed = " ".join(user.run(*words(table(user, rows), *COLUMNS, target=0.8)).stdout.split())
    assert "near copies" in printed and "the text on line 102 (75 rows)" in printed

    thai = [["ขอบคุณ" * count, LABELS[count % 2]] for count in range(1, 9)]
    assert "in 100% of the texts" in user.refusal(*words(table(user, thai), *COLUMNS))

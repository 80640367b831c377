"""`drover chat`: with the real model, and with a server that shows what it was sent."""

import termios
import threading

from commands.stand_ins import event
from support import free_port

QUESTION = "What is the capital of France?"
GREEDY = ("--temp", 0, "-n", 12)
CTRL_A, CTRL_C, CTRL_D, UP, LEFT = "\x01", "\x03", "\x04", "\x1b[A", "\x1b[D"


def at_prompt(user, *words):
    terminal = user.terminal("chat", *words)
    terminal.expect(">>> ")
    return terminal


def test_one_prompt_gets_the_servers_answer_and_nothing_else(user, lab, model):
    server = lab.serve("-m", model, "-t", 1, key="sesame")
    body = {"messages": [{"role": "user", "content": QUESTION}], "temperature": 0}
    [choice] = server.client.post("/v1/chat/completions", body).json()["choices"]
    assert "Paris" in (expected := choice["message"]["content"] + "\n")

    local = user.run("chat", model, *QUESTION.split(), "--temp", 0, "-t", 1)
    assert (local.stdout, local.stderr) == (expected, "")
    flags = ("--url", server.url, "--temp", 0, "--verbose")
    remote = user.run("chat", *flags, "--api-key", "sesame", piped=QUESTION.encode())
    assert remote.stdout == expected and " a second" in remote.stderr
    assert "give --api-key" in user.refusal("chat", server.url, "Hi")


def test_a_conversation_outlasts_the_context_and_a_message_that_is_too_long(user, model):
    terminal = at_prompt(user, model, "-c", 128, "-t", 1, *GREEDY)
    first = terminal.say(QUESTION)
    assert "Paris" in first
    assert "The prompt is too long" in terminal.say("la di " * 70)
    answers = [terminal.say(f"Name {n} animals.") for n in range(2, 7)]
    assert any("forgetting the oldest" in answer for answer in answers)
    assert not any("error" in answer or "as the context is full" in answer for answer in answers)
    terminal.say("/clear")
    assert terminal.say(QUESTION) == first
    terminal.type("/bye\r")
    assert terminal.wait() == 0


def test_lines_can_be_edited_recalled_pasted_and_continued(user, talker):
    terminal = at_prompt(user, talker.url)
    assert terminal.say(f"né{LEFT}n{CTRL_A}A") == "A1"
    terminal.say(f"{UP}!")
    terminal.type("\x1b[200~pasted\n/bye\x1b[201~\r")
    terminal.expect("A3")
    terminal.expect(">>> ")
    terminal.type('"""one\r')
    terminal.expect("... ")
    terminal.say('two"""')
    assert talker.heard()[::2] == [
        f"user: {text}" for text in ["Anné", "Anné!", "pasted\n/bye", "one\ntwo"]
    ]
    terminal.type(CTRL_D)
    assert terminal.wait() == 0


def test_commands_change_what_the_model_is_told(user, talker):
    terminal = at_prompt(user, talker.url, "--system", "Be kind.")
    terminal.say("a")
    assert terminal.say("/system") == "Be kind."
    terminal.say("/system Be brief.")
    assert "There is no /claer" in terminal.say("/claer")
    terminal.say("b")
    assert talker.heard() == ["system: Be brief.", "user: a", "assistant: A1", "user: b"]
    terminal.say("/clear")
    terminal.say("c")
    assert talker.heard() == ["system: Be brief.", "user: c"]
    terminal.say('/system ""')
    terminal.say("d")
    assert talker.heard()[0] == "user: c"


def test_ctrl_c_stops_an_answer_and_not_the_conversation(user, talker):
    hung_up = threading.Semaphore(0)

    def endless(request):
        request.reply(event(content="Once upon"))
        request.rfile.read()
        hung_up.release()

    talker.script = [endless, endless]
    terminal = at_prompt(user, talker.url)
    for _ in range(2):
        terminal.type("story\r")
        terminal.expect("Once upon")
        terminal.type(CTRL_C)
        terminal.expect(">>> ")
        assert hung_up.acquire(timeout=60)
    terminal.type("never mind" + CTRL_C)
    terminal.expect("/bye leaves")
    terminal.expect(">>> ")
    assert terminal.say("more") == "A3"
    assert talker.heard() == ["user: story", "assistant: Once upon"] * 2 + ["user: more"]

    talker.script = [endless]
    once = user.terminal("chat", talker.url, "story")
    once.expect("Once upon")
    once.type(CTRL_C)
    assert termios.tcgetattr(once.fd)[3] & termios.ECHO
    assert once.wait() == 130


def test_a_server_that_hides_its_context_is_sent_less_until_it_accepts(user, talker):
    terminal = at_prompt(user, talker.url)
    for question in "abcd":
        terminal.say(question)
    too_long = {"error": {"type": "exceed_context_size_error", "message": "no room"}}
    talker.script = [lambda request: request.reply(too_long, 400)] * 5
    assert terminal.say("huge") == "error: no room"
    assert "forgetting the oldest 2 of 4" in terminal.say("e")
    assert talker.heard()[::2] == ["user: c", "user: d", "user: e"]


def test_no_text_from_a_server_acts_on_the_terminal(user, talker):
    hostile = "\x1b]52;c;aGk=\x07\x1b[2J\x9b1m\rx\x08\u202e"
    talker.models = [{"id": hostile}]
    talker.script = [
        event(reasoning_content=hostile)
        + event(content=hostile + "\té\n\u200fשלום")
        + event("stop"),
        lambda request: request.reply({"error": {"message": hostile}}, 500),
    ]
    terminal = at_prompt(user, talker.url)
    assert terminal.say("a").endswith("\té\n\u200fשלום")
    assert "500" in terminal.say("b")
    assert terminal.read().count(r"\u{1b}]52;c;aGk=\u{7}\u{1b}[2J\u{9b}1mx") == 3
    for acting in ["\x1b]", "\x07", "\x1b[2J", "\x9b", "\x08", "\u202e"]:
        assert acting.encode() not in terminal.raw


def test_piped_text_comes_before_the_prompt_and_thoughts_stay_out_of_the_output(user, talker):
    talker.script = [event(reasoning_content="Hmm") + event(content="Oui") + event("stop")]
    flags = ("--temp", 0.7, "--seed", 3, "-m", "other")
    done = user.run("chat", talker.url, "Translate.", *flags, piped=b"\xef\xbb\xbfa\r\nb\r\n")
    assert (done.stdout, done.stderr) == ("Oui\n", "Hmm\n")
    assert talker.heard() == ["user: a\nb\n\nTranslate."]
    assert {"temperature": 0.7, "seed": 3, "model": "other"}.items() <= talker.requests[0].items()


def test_a_typed_model_is_never_sent_to_the_environments_server(user, talker):
    user.env["DROVER_URL"] = talker.url
    assert "cannot read missing.gguf" in user.refusal("chat", "missing.gguf", "Hi")
    assert "cannot read missing.gguf" in user.refusal("chat", "-m", "missing.gguf", "Hi")
    assert talker.requests == []
    assert user.run("chat", piped=b"Hi").stdout == "A1\n"


def test_failures_name_their_cause(user, talker):
    url = talker.url
    talker.script = [event(content="Half"), b'data: {"error": {"message": "worker lost"}}\n\n']
    assert "ended before the answer did" in user.refusal("chat", url, "Hi")
    assert "worker lost" in user.refusal("chat", url, "Hi")
    assert "there is no prompt" in user.refusal("chat", url)
    assert "not UTF-8" in user.refusal("chat", url, piped=b"caf\xc3\xa9 caf\xe9")
    assert "--threads is for a model that runs here" in user.refusal("chat", url, "Hi", "-t", 2)
    assert "cannot reach" in user.refusal("chat", f"http://127.0.0.1:{free_port()}", "Hi")
    talker.models = [{"id": "a"}, {"id": "b"}, {"id": "c", "capabilities": ["embedding"]}]
    assert user.refusal("chat", url, "Hi").endswith("choose a model with -m: a, b\n")

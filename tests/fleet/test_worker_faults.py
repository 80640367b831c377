"""Whatever happens to a worker, answers under load neither fail nor change."""

import contextlib
import ctypes
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from fleet.answers import CHAT, REQUESTS, Answer, Failed, Load, assert_moved, continuations

pytestmark = pytest.mark.usefixtures("etcd")


def test_a_killed_worker_is_replaced_mid_answer(rig, expected):
    router = rig.start()
    with Load(router, expected) as load:
        story = load.story()
        rig.workers[story.worker].kill()
        assert_moved(router, story)
        load.go_on()
    assert router.metric("drover_workers", model="smol", state="ready") == 1


def test_a_frozen_worker_is_replaced_mid_answer_and_used_again_once_thawed(rig, expected):
    router = rig.start()
    with Load(router, expected) as load:
        story = load.story()
        worker = rig.workers[story.worker]
        worker.freeze()
        assert_moved(router, story)
        assert router.logged("a worker is unreachable", problem="it does not answer")
        worker.thaw()
        router.wait_ready(worker)
        [other] = (each for each in rig.workers.values() if each is not worker)
        assert other.stop() == 0
        load.go_on()
        assert worker.logged("request", request_id=story.id, outcome="cancelled")


@contextlib.contextmanager
def engine_stopped(worker):
    """Stops the worker's engine thread and no other, as a debugger would."""
    seize, interrupt, detach, any_thread = 0x4206, 0x4207, 17, 0x40000000
    tasks = Path(f"/proc/{worker.pid}/task").glob("*/comm")
    thread = min(int(task.parent.name) for task in tasks if task.read_text() == "engine\n")
    ptrace = ctypes.CDLL(None).ptrace
    if ptrace(seize, thread, None, None) != 0:
        pytest.skip("this system does not let a process trace its child")
    ptrace(interrupt, thread, None, None)
    os.waitpid(thread, any_thread)
    try:
        yield
    finally:
        ptrace(detach, thread, None, None)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's ptrace")
def test_a_hung_engine_is_replaced_while_its_worker_still_reports(rig, expected):
    router = rig.start()
    with Load(router, expected) as load:
        story = load.story()
        worker = rig.workers[story.worker]
        with engine_stopped(worker):
            assert_moved(router, story)
            assert router.workers()[worker.name]["problem"] == "its engine has stalled"
        router.wait_ready(worker)


def test_a_rolling_restart_lets_each_worker_finish_its_answers(rig, etcd, expected):
    router = rig.start()
    with Load(router, expected) as load:
        for worker in rig.workers.values():
            story = load.story(on=worker.name)
            assert worker.stop() == 0
            log = worker.log()
            assert log.index("finishing the requests in flight") < log.index(story.id)
            assert continuations(router, story) == []
            assert worker.name not in etcd.records()
            router.wait_until(lambda name=worker.name: name not in router.workers(), "it leaves")
            worker.start()
            router.wait_ready(worker)
    assert not router.logged("an answer continues")


def test_what_outlasts_a_drain_continues_elsewhere(rig, expected):
    router = rig.start("--drain-timeout", "10ms")
    story = Answer(router.client, REQUESTS["story"]).begun()
    assert rig.workers[story.worker].stop() == 0
    assert_moved(router, story)
    assert story.content() == expected["story"]

    [idle] = (worker for worker in rig.workers.values() if worker.running)
    assert idle.stop() == 0
    router.wait_until(lambda: not router.workers(), "both have left")
    warnings = router.logged("a worker is unreachable")
    assert [line for line in warnings if "refused" not in line["problem"]] == []


def test_a_model_file_overwritten_in_place_changes_nothing(rig, expected, tmp_path):
    rig.model = Path(shutil.copyfile(rig.model, tmp_path / "model.gguf"))
    router = rig.start()
    with Load(router, expected) as load, rig.model.open("r+b", buffering=0) as file:
        story = load.story()
        # As `cp` does it: first the file is emptied, and then it fills with other bytes.
        size = rig.model.stat().st_size
        file.truncate(0)
        assert story.running
        load.go_on()
        file.write(b"\x55" * size)
        load.go_on()
    assert all(worker.running for worker in rig.workers.values())
    assert not router.logged("a request lost its worker")
    rig.model.unlink()


def test_with_no_worker_left_clients_get_errors_until_one_returns(rig, expected):
    worker, router = rig.worker(), rig.router("--failover-wait", "200ms")
    patient = rig.router("--failover-wait", "90s")
    router.wait_ready(worker)
    patient.wait_ready(worker)
    story, waits = (Answer(each.client, REQUESTS["story"]) for each in (router, patient))
    story.begun()
    waits.begun()
    worker.kill()

    with pytest.raises(Failed) as in_stream:
        story.content()
    assert (in_stream.value.status, in_stream.value.code) == (200, "unavailable")
    refusal = router.client.post(CHAT, REQUESTS["story"])
    assert (refusal.status, refusal.json()["error"]["code"]) == (503, "unavailable")
    assert int(refusal.headers["retry-after"]) >= 1
    assert router.client.answers("/health") == 503

    worker.start()
    assert waits.content() == expected["story"]
    assert continuations(patient, waits)[0]["tokens"] > 0
    router.wait_ready(worker)


def test_a_decision_that_loses_its_worker_gets_the_same_answers_from_another(rig):
    router = rig.start()
    question = {"type": "predicate", "instructions": "Is it late?"}
    body = {"input": "It is late. " * 100, "questions": [question]}

    def busy_worker():
        busy = (name for name, it in router.workers().items() if it["models"][0]["running"])
        return rig.workers.get(next(busy, None))

    with ThreadPoolExecutor() as pool:
        asked = pool.submit(router.client.post, "/v1/decisions", body)
        router.wait_until(busy_worker, "a worker has the decision").kill()
        answers = asked.result().json()["answers"]
    assert router.logged("a request lost its worker")
    assert answers == router.client.post("/v1/decisions", body).json()["answers"]

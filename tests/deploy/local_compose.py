"""Runs a Compose file's services as local processes, each on a loopback address of its own.

Commands and variables are the file's and the Dockerfile's. Only the names of hosts and the paths of
volumes are translated, also inside mounted files, and Prometheus's intervals are shortened.
"""

import json
import os
import random
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from support import Client, Lab, Process

ROOT = Path(__file__).parents[2]
DOCKERFILE = ROOT / "deploy/docker/Dockerfile"


def compose_config(file: Path, variables: Mapping[str, str] | None = None) -> Any:
    """The file as Compose itself reads it."""
    if not shutil.which("docker-compose"):
        pytest.skip("docker-compose is not installed; scripts/test gets it from conda-forge")
    command = ["docker-compose", "--env-file", os.devnull, "-f", file, "config", "--format", "json"]
    env = {"PATH": os.environ["PATH"], **(variables or {})}
    run = subprocess.run(command, env=env, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
    return json.loads(run.stdout.replace("$$", "$"))


def instructions(dockerfile: Path) -> list[tuple[str, str]]:
    lines = re.sub(r"\s*\\\n\s*", " ", dockerfile.read_text()).splitlines()
    return [tuple(line.split(" ", 1)) for line in lines if line and not line.startswith("#")]


def image_settings(dockerfile: Path) -> dict[str, Any]:
    """The last stage's instructions. ENV is a dictionary, and commands are lists."""
    stage: dict[str, Any] = {}
    for name, value in instructions(dockerfile):
        if name == "FROM":
            stage = {"ENV": {}, "ENTRYPOINT": [], "CMD": []}
        elif name == "ENV":
            stage[name].update(pair.split("=", 1) for pair in value.split())
        elif name in ("CMD", "ENTRYPOINT", "HEALTHCHECK"):
            stage[name] = json.loads(value[value.index("[") :])
        else:
            stage[name] = value
    return stage


@dataclass
class Container:
    host: str
    process: Process
    env: dict[str, str]
    health_check: list[str]

    def client(self, port: int, key: str | None = None) -> Client:
        return Client(f"http://{self.host}:{port}", key)

    def is_healthy(self) -> bool:
        return subprocess.run(self.health_check, env=self.env, capture_output=True).returncode == 0

    def wait_healthy(self) -> None:
        self.process.wait_until(self.is_healthy, "its health check passes")


class LocalCompose:
    def __init__(self, lab: Lab, file: Path, variables: Mapping[str, str]) -> None:
        if sys.platform != "linux":
            pytest.skip("only Linux has more than one loopback address")
        self.lab, self.services = lab, compose_config(file, variables)["services"]
        dice = random.SystemRandom()
        self._network = f"127.{dice.randrange(1, 255)}.{dice.randrange(256)}"
        self._first = {name: 10 * (n + 1) for n, name in enumerate(self.services)}
        self._started = dict.fromkeys(self.services, 0)

    def up(self, name: str, **extra_env: object) -> list[Container]:
        """Returns at once, with a container for each replica."""
        replicas = self.services[name].get("deploy", {}).get("replicas", 1)
        return [self._start(name, extra_env) for _ in range(replicas)]

    def _start(self, name: str, extra_env: Mapping[str, object]) -> Container:
        service = self.services[name]
        host = f"{self._network}.{self._first[name] + self._started[name]}"
        self._started[name] += 1
        image = self._image(service)
        paths = {volume["target"]: self._mount(volume) for volume in service.get("volumes", [])}

        def local(text: str) -> str:
            text = re.sub(r"\b(0\.0\.0\.0|127\.0\.0\.1)\b", host, text)
            for target, path in paths.items():
                text = re.sub(rf"(^|=){target}\b", rf"\1{path}", text)
            return self._with_addresses(text)

        entrypoint = service.get("entrypoint") or image["ENTRYPOINT"]
        command = service.get("command") or ([] if service.get("entrypoint") else image["CMD"])
        given = {**image["ENV"], **service.get("environment", {})}
        env = {key: local(value) for key, value in given.items() if value is not None}
        env["PATH"] = f"{Path(self.lab.binary).parent}:{os.environ['PATH']}"
        env["HOSTNAME"] = host
        if "build" in service:
            # The default of `drover health` is the container's own loopback.
            env.setdefault("DROVER_URL", f"http://{host}:8080")
            # Real containers differ in their host names, from which workers take their ids.
            env.setdefault("DROVER_ID", host)
        env.update({key: str(value) for key, value in extra_env.items()})
        check = service.get("healthcheck", {}).get("test", [None])[1:] or image.get("HEALTHCHECK")
        process = self.lab.run(*map(local, entrypoint + command), env=env)
        return Container(host, process, env, [local(word) for word in check or []])

    def _image(self, service: Any) -> dict[str, Any]:
        if build := service.get("build"):
            return image_settings(Path(build["context"], build["dockerfile"]))
        is_prometheus = service["image"].startswith("prom/prometheus:")
        return {"ENV": {}, "ENTRYPOINT": ["prometheus"] if is_prometheus else [], "CMD": []}

    def _mount(self, volume: Any) -> Path:
        path = self.lab.folder / f"{volume['type']}-{Path(volume['source']).name}"
        path.mkdir(exist_ok=True)
        if volume["type"] == "bind":
            for file in Path(volume["source"]).iterdir():
                text = file.read_text().replace("interval: 15s", "interval: 500ms")
                (path / file.name).write_text(self._with_addresses(text))
        return path

    def _with_addresses(self, text: str) -> str:
        for name, number in self._first.items():
            text = re.sub(rf"(?<![\w-]){name}(?=:\d)", f"{self._network}.{number}", text)
        return text

"""Starting contenders, asking them things, and ending those that take too long."""

import contextlib
import dataclasses
import json
import math
import os
import pathlib
import select
import signal
import subprocess
import sys
import tempfile
import time
from typing import Any

ROOT = pathlib.Path(__file__).parents[1]


class Failure(Exception):
    """A contender crashed or passed the time limit. That is a result, and the table shows it."""


class OutOfTime(Exception):
    """The whole run's budget is spent."""


@dataclasses.dataclass
class Setting:
    torch_python: str
    scratch: pathlib.Path
    limit: float = 300  # seconds for any one answer
    deadline: float = math.inf  # on the monotonic clock
    backend: str = "cpu"

    def patience(self) -> float:
        return max(0, min(self.limit, self.deadline - time.monotonic()))

    def overdue(self) -> Exception:
        if time.monotonic() >= self.deadline:
            return OutOfTime()
        return Failure(f"over {self.limit:g} s")

    def environment(self) -> dict[str, str]:
        return os.environ | {
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # several processes share one GPU
            "JAX_ENABLE_COMPILATION_CACHE": "false",
            "TORCHINDUCTOR_CACHE_DIR": str(self.scratch / "inductor"),
            # Huge pages for all, which spare them the page faults of large activations.
            "THP_MEM_ALLOC_ENABLE": "1",
            "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
        }


class Child(contextlib.AbstractContextManager):
    """A process whose end also ends the compilers and loaders that it started."""

    def __init__(self, command: list[str], environment: dict[str, str]) -> None:
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.started = time.perf_counter()
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            cwd=ROOT,
            env=environment,
            text=True,
            start_new_session=True,
        )

    def failure(self) -> Failure:
        code = self.process.wait()
        self._log.seek(0)
        log = self._log.read().strip()
        print(log[-3000:], file=sys.stderr)
        if code < 0:
            return Failure(f"killed by {signal.Signals(-code).name}")
        errors = [line for line in log.splitlines() if "error" in line.partition(": ")[0].lower()]
        return Failure(f"failed: {(errors or log.splitlines() or [str(code)])[-1][:120]}")

    def close(self) -> None:
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        with contextlib.suppress(BrokenPipeError):
            self.process.__exit__(None, None, None)
        self._log.close()

    def __exit__(self, *_: object) -> None:
        self.close()


class WorkerProcess(Child):
    def __init__(self, name: str, setting: Setting, **environment: str) -> None:
        python = setting.torch_python if name == "torch" else sys.executable
        command = [python, "-m", "benchmarks.worker", name]
        super().__init__(command, setting.environment() | environment)
        self._setting = setting

    def ask(self, command: str, *arguments: Any) -> Any:
        """Call a method of `worker.Worker`."""
        questions, answers = self.process.stdin, self.process.stdout
        assert questions and answers
        with contextlib.suppress(BrokenPipeError):  # reading will find that it died
            line = json.dumps([command, arguments], default=dataclasses.asdict)
            print(line, file=questions, flush=True)
        if not select.select([answers], [], [], self._setting.patience())[0]:
            self.close()
            raise self._setting.overdue()
        if not (answer := answers.readline()):
            raise self.failure()
        return json.loads(answer)

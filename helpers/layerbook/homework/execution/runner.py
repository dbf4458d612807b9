"""Sends jobs to a worker, and stops a job that exceeds its time or memory limit."""

import json
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import CancelledError
from contextlib import suppress
from pathlib import Path
from typing import IO

import psutil

from layerbook.homework.execution.confinement import Protection
from layerbook.homework.execution.environment import build_worker_environment
from layerbook.homework.execution.job import (
    CHECK_STARTED_FILE,
    INTERNAL,
    REPLY_FILE,
    RESTART,
    WALL_TIME_FACTOR,
    Job,
    Reply,
    WorkerConfig,
)
from layerbook.i18n import _

FORKS = sys.platform == "linux"  # macOS has a fork too, but its libraries do not survive one
_POLL_INTERVAL_SECONDS = 0.05


class WorkerError(Exception):
    """layerbook's own code raised an exception in a worker. The note has its traceback."""


def _create_scratch_directory() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="layerbook-", ignore_cleanup_errors=True)


def _measure_usage(processes: list[psutil.Process]) -> tuple[float, float]:
    seconds = size = 0.0
    for process in processes:
        with suppress(psutil.Error):
            seconds += sum(process.cpu_times()[:2])
            # On Linux, a fork starts without its parent's pages of shared libraries. Counted in
            # the parent alone, they would raise the limit by their size.
            memory = process.memory_info()
            size += memory.rss - (memory.shared if sys.platform == "linux" else 0)
    return seconds, size / 1e6


class _Worker:
    def __init__(self, forks: bool) -> None:
        self._forks = forks
        self._scratch_directory = _create_scratch_directory()
        self._process = psutil.Popen(
            [sys.executable, "-P", "-m", "layerbook.homework.execution.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=build_worker_environment(Path(self._scratch_directory.name)),
            start_new_session=True,
        )
        self.lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        # Windows cannot wait for a pipe with a timeout, so a thread does the waiting.
        threading.Thread(target=self._read_lines, args=[self._process.stdout], daemon=True).start()

    def _read_lines(self, pipe: IO[bytes]) -> None:
        with pipe:
            for line in pipe:
                self.lines.put(line)
        self.lines.put(b"")

    def send(self, message: object) -> None:
        """Pickle `message` to the worker's stdin."""
        with suppress(OSError):  # the worker has exited, which `lines` reports
            pickle.dump(message, self._process.stdin)
            self._process.stdin.flush()

    def _list_child_processes(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            return self._process.children(recursive=True)
        return []

    def measure_usage(self) -> tuple[float, float]:
        """Return the CPU seconds and megabytes of the processes that run the job."""
        return _measure_usage(
            self._list_child_processes() + ([] if self._forks else [self._process])
        )

    def measure_idle_usage(self) -> tuple[float, float]:
        """Return the usage before a job. A fork starts with its parent's memory and no CPU time."""
        return (0, _measure_usage([self._process])[1]) if self._forks else self.measure_usage()

    def kill_child_processes(self) -> None:
        """Kill all descendants of the worker."""
        for process in self._list_child_processes():
            with suppress(psutil.Error):
                process.kill()

    def terminate(self) -> int:
        """Kill the worker and its descendants, and return its exit status."""
        with suppress(psutil.Error):
            self._process.suspend()  # so that it starts nothing more
        self.kill_child_processes()
        with suppress(OSError, psutil.Error):
            if sys.platform == "win32":
                self._process.kill()
            else:
                os.killpg(self._process.pid, signal.SIGKILL)
        with suppress(OSError):
            self._process.stdin.close()
        status = int(self._process.wait() or 0)
        self._scratch_directory.cleanup()
        return status


class Runner:
    """Runs one job at a time. A job never runs in a process that an earlier job has changed."""

    def __init__(self, config: WorkerConfig, cancelled: threading.Event) -> None:
        self.config, self._cancelled = config, cancelled
        self._worker: _Worker | None = None
        self._protection: Protection | None = None

    def _poll_line(self, worker: _Worker) -> bytes | None:
        """Return the worker's next line if it comes soon. It is empty if the worker has died."""
        if self._cancelled.is_set():
            self.close()
            raise CancelledError
        with suppress(queue.Empty):
            return worker.lines.get(timeout=_POLL_INTERVAL_SECONDS)
        return None

    def start_worker(self) -> _Worker:
        """Start a worker if there is none, without waiting for it."""
        if not self._worker:
            self._worker, self._protection = _Worker(self.config.uses_fork), None
            self._worker.send(self.config)
        return self._worker

    def wait_until_ready(self) -> Protection:
        """Wait until the worker has started, and return its protection."""
        worker = self.start_worker()
        while not self._protection:
            if (line := self._poll_line(worker)) == b"":
                raise OSError(_("The process that runs the answers could not start."))
            self._protection = Protection(**json.loads(line)) if line else None
        return self._protection

    def run(self, job: Job) -> Reply:
        """Return the reply to `job`. Raise WorkerError if our own code failed in the worker."""
        self.wait_until_ready()
        worker = self.start_worker()
        with _create_scratch_directory() as name:
            scratch_directory = Path(name)
            line, exceeded_limit = self._wait_for_job(worker, job, scratch_directory)
            if exceeded_limit:
                self._stop_job(worker)
                return Reply(exceeded_limit)
            status = line.decode().strip() if line else str(self.close())
            if status == RESTART:
                self.close()
            reply = Reply("crash", status)
            with suppress(OSError, ValueError, TypeError):
                if (reply_path := scratch_directory / REPLY_FILE).is_file():
                    reply = Reply(**json.loads(reply_path.read_bytes()))
        if reply.status == INTERNAL:
            error = WorkerError(reply.error.rstrip().rpartition("\n")[2])
            error.add_note(reply.error)
            raise error
        return reply

    def _wait_for_job(self, worker: _Worker, job: Job, directory: Path) -> tuple[bytes, str]:
        """Send `job`. Return the worker's status line, or else the limit that was exceeded."""
        (start_seconds, start_megabytes), start_time = worker.measure_idle_usage(), time.monotonic()
        max_seconds, is_checking = job.setup_seconds, False
        worker.send((job, directory))
        while (line := self._poll_line(worker)) is None:
            seconds, megabytes = worker.measure_usage()
            if not is_checking and (is_checking := (directory / CHECK_STARTED_FILE).exists()):
                start_seconds, start_time = seconds, time.monotonic()
                max_seconds = self.config.check_seconds
            if megabytes - start_megabytes > self.config.memory_megabytes:
                return b"", "memory"
            wall_seconds = time.monotonic() - start_time
            if max(seconds - start_seconds, wall_seconds / WALL_TIME_FACTOR) > max_seconds:
                return b"", "time"
        return line, ""

    def _stop_job(self, worker: _Worker) -> None:
        """Kill the job. A forking worker has run none of its code, and is kept if it responds."""
        if self.config.uses_fork:
            worker.kill_child_processes()
            with suppress(queue.Empty):
                if worker.lines.get(timeout=5):
                    return
        self.close()

    def close(self) -> int:
        """Terminate the worker, if there is one, and return its exit status."""
        worker, self._worker = self._worker, None
        return worker.terminate() if worker else 0

"""The process that loads torch once, and runs each job in a fork of itself, or else in itself.

It reads pickles from stdin. It writes one line with its protection when it is ready, and then one
line with each job's exit status.
"""

import faulthandler
import gc
import importlib
import json
import os
import pickle
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import IO

from layerbook import registry
from layerbook.grading.grader import grade_answer
from layerbook.grading.task import Task
from layerbook.homework.execution import checking, confinement
from layerbook.homework.execution.confinement import Protection
from layerbook.homework.execution.job import (
    INTERNAL,
    REPLY_FILE,
    RESTART,
    WALL_TIME_FACTOR,
    Job,
    Reply,
    WorkerConfig,
)
from layerbook.homework.execution.process_state import ProcessState
from layerbook.i18n import set_language


def _warm_up(config: WorkerConfig) -> dict[str, Task]:
    """Load what the first check would load, so that no job is charged for it. Return the tasks."""
    registry.set_teacher_items_path(config.teacher_items_path)
    tasks = registry.select_tasks(config.exercises)
    set_language("zh")
    for task in tasks.values():
        for answer in (task.solution, *(mistake.answer for mistake in task.mistakes[:1])):
            grade_answer(task, answer)._repr_html_()
    importlib.import_module("layerbook.grading.advice")
    checking.undo_patches()  # torch patches itself when it loads its compiler
    gc.freeze()  # or a fork's first collection would copy every page
    return tasks


def _run_job(
    task: Task,
    job: Job,
    scratch_directory: Path,
    config: WorkerConfig,
    confine: Callable[[Path], None] | None = None,
) -> None:
    # The parent process has a shorter timeout. This one applies if the parent was killed.
    timeout_seconds = WALL_TIME_FACTOR * (job.setup_seconds + config.check_seconds) + 5
    faulthandler.dump_traceback_later(timeout_seconds, exit=True, file=2)
    try:
        if confine:
            confine(scratch_directory)
        reply = checking.run_job(task, job, scratch_directory, config.cpu_seconds)
    except Exception:  # `run_job` has already caught those of the student's code
        reply = Reply(INTERNAL, traceback.format_exc())
    (scratch_directory / REPLY_FILE).write_text(json.dumps(asdict(reply)), encoding="ascii")
    faulthandler.cancel_dump_traceback_later()


def _run_in_fork(function: Callable[[], object], pipes: Sequence[IO[bytes]] = ()) -> int:
    """Call `function` in a child process without `pipes`, and return its exit status."""
    assert sys.platform != "win32"
    if not (child := os.fork()):
        status = 1
        try:
            os.setpgid(0, 0)
            for pipe in pipes:
                os.close(pipe.fileno())
            function()
            status = 0
        finally:
            os._exit(status)
    wait_status = os.waitpid(child, 0)[1]
    with suppress(OSError):
        os.killpg(child, signal.SIGKILL)  # the child's remaining descendants
    return os.waitstatus_to_exitcode(wait_status)


class _ForkingExecutor:
    def __init__(self, config: WorkerConfig, pipes: Sequence[IO[bytes]]) -> None:
        self._pipes, self._max_file_bytes = pipes, config.memory_megabytes * 10**6
        self._readable_paths = confinement.find_readable_paths(config.private_paths)
        self._readable_paths += filter(None, [config.teacher_items_path])
        confinement.preload_libraries()
        # A kernel or a container may lack either mechanism, so each is tried in a child.
        confine_files = partial(confinement.confine_files, self._readable_paths, Path.home())
        self.protection = Protection(
            confines_files=_run_in_fork(confine_files) == 0,
            blocks_network=_run_in_fork(confinement.block_network) == 0,
        )

    def _confine(self, scratch_directory: Path) -> None:
        confinement.limit_file_size(self._max_file_bytes)
        if self.protection.confines_files:
            confinement.confine_files(self._readable_paths, scratch_directory)
        if self.protection.blocks_network:
            confinement.block_network()

    def execute(self, run_job: Callable[..., None], _job: Job) -> str:
        """Call `run_job` in a confined fork, and return the exit status."""
        return str(_run_in_fork(partial(run_job, self._confine), self._pipes))


class _InProcessExecutor:
    protection = Protection()

    def __init__(self) -> None:
        self._state = ProcessState()

    def execute(self, run_job: Callable[[], None], job: Job) -> str:
        """Call `run_job` in this process. Return `RESTART` if `job` changed the process."""
        run_job()
        gc.collect()  # so that the next job is not charged for this one's memory
        modules = (content.decode(errors="replace") for content in job.modules.values())
        source = "\n".join([*job.sources.values(), *modules])
        return RESTART if self._state.has_changed(source) else "0"


def main() -> None:
    """Run jobs from stdin until it is closed."""
    signal.signal(
        signal.SIGINT, signal.SIG_IGN
    )  # the parent handles Ctrl+C and terminates its workers
    jobs, statuses = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb", buffering=0)
    null_device = os.open(os.devnull, os.O_RDWR)
    os.dup2(null_device, 0)
    os.dup2(null_device, 1)
    config = pickle.load(jobs)
    tasks = _warm_up(config)
    executor = (
        _ForkingExecutor(config, [jobs, statuses]) if config.uses_fork else _InProcessExecutor()
    )
    os.dup2(null_device, 2)  # only now, so that a failure to start is seen
    line = json.dumps(asdict(executor.protection))
    with suppress(EOFError, BrokenPipeError):
        while statuses.write(f"{line}\n".encode()):
            job, scratch_directory = pickle.load(jobs)
            run_job = partial(_run_job, tasks[job.exercise], job, scratch_directory, config)
            line = executor.execute(run_job, job)
    os._exit(0)  # a student's thread must not keep it alive


if __name__ == "__main__":
    main()

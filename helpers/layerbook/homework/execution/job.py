"""The messages between the `layerbook mark` process and a worker."""

from dataclasses import dataclass, field
from pathlib import Path

REPLY_FILE = "reply.json"
CHECK_STARTED_FILE = "check-started"  # a file that the worker creates when the job's steps are done
RESTART = "restart"  # the status of a worker whose job changed the state of its process
INTERNAL = "internal"  # the status of a reply whose `error` is a traceback of layerbook's own code
SETUP_TIME_FACTOR = 12  # the steps of an answer may include a lesson's training
WALL_TIME_FACTOR = 3  # the wall timeout, relative to the CPU timeout: for a busy machine or a sleep
_ADVICE_SECONDS = 5


@dataclass(frozen=True)
class WorkerConfig:
    exercises: list[str]
    teacher_items_path: Path | None
    cpu_seconds: float  # of CPU time, for the calls of one answer
    memory_megabytes: int
    uses_fork: bool
    private_paths: tuple[Path, ...] = ()  # not readable by answers, even if on sys.path

    @property
    def check_seconds(self) -> float:
        """The hard limit on a check. The checker's own timeout gives a verdict before it."""
        return 2 * self.cpu_seconds + _ADVICE_SECONDS


@dataclass(frozen=True)
class Job:
    exercise: str
    language: str
    steps: list[bytes]  # marshalled code
    answer: bytes | None  # an expression, or None if the last step calls `check` itself
    sources: dict[str, str]  # the cells that the code came from
    modules: dict[str, bytes]  # by path, relative to the notebook's directory
    setup_seconds: float  # of CPU time, for `steps`
    stops_cell_at_error: bool = False


@dataclass(frozen=True)
class Reply:
    """A job's result, sent as JSON, since a pickle from a student's process could run code."""

    status: str  # a verdict's status, or one of: time, memory, crash, input, error, internal
    error: str = ""
    mistake: str = ""
    html: str = ""
    code: str = ""
    is_solution: bool = False
    failed_steps: list[tuple[int, str]] = field(default_factory=list)  # (step index, error)

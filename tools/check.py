"""Runs the tests and linters: python3 run.py test [quick | NN | pytest's arguments]"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from layerbook import course

STRICT_NBVAL = ["--nbval", "--nbval-current-env", "--nbval-sanitize-with", "tests/nbval.cfg"]
FORKED_NBVAL = [*STRICT_NBVAL, "-p", "tests.forked_kernels"]
_PYTEST = [sys.executable, "-m", "pytest", "-q", "-rfE"]
_PARALLEL_OPTIONS = ["-n", "2", "--dist", "loadgroup", "--no-loadscope-reorder"]  # browsers first
# Without bytecode files, each kernel recompiles the package, and each pytest its plugins.
_BASE_ENVIRONMENT = {"PYTHONUTF8": "1", "PYTHONDONTWRITEBYTECODE": ""}

type Checks = dict[str, tuple[list[str], dict[str, str]]]  # name: (command, environment variables)
_LINTERS: Checks = {
    "ruff": ([sys.executable, "-m", "ruff", "check"], {}),
    "formatting": ([sys.executable, "-m", "ruff", "format", "--check"], {}),
    "import-linter": ([str(Path(sys.executable).with_name("lint-imports")), "--no-logo"], {}),
    "mypy": ([sys.executable, "-m", "mypy"], {}),
}
# Both editions have the same code, so each one tests a different CPU instruction set.
_NBVAL: Checks = {
    "nbval, English": ([*_PYTEST, *FORKED_NBVAL, "notebooks/en"], {}),
    "nbval, Chinese, without vector instructions": (
        [*_PYTEST, *FORKED_NBVAL, "notebooks/zh"],
        {"ATEN_CPU_CAPABILITY": "default"},
    ),
}


def _get_lesson_arguments(name: str) -> list[str]:
    test_paths = ["tests/labs", "tests/notebooks", "tests/released"]
    test_paths.append("tests/diagnostics/test_cases.py")
    notebooks = [f"notebooks/{language}/{name}.ipynb" for language in ("en", "zh")]
    return [*STRICT_NBVAL, "--lesson", name, *test_paths, *notebooks]


def _select_checks(arguments: list[str]) -> tuple[list[str], dict[str, str], Checks]:
    """Return pytest's arguments and environment variables, and the checks to run concurrently."""
    names = {lesson.number: lesson.name for lesson in course.LESSONS}
    match arguments:
        case []:
            return [*_PARALLEL_OPTIONS, "-rfEs"], {}, _LINTERS | _NBVAL
        case ["quick"]:
            options = [*_PARALLEL_OPTIONS, "--ignore", "tests/browser", "-m", "not slow"]
            return options, {"LAYERBOOK_QUICK": "1"}, _LINTERS
        case [number] if number.isdecimal():
            if int(number) not in names:
                sys.exit(f"There is no lesson {number}. The range is 00 to {max(names):02}.")
            return _get_lesson_arguments(names[int(number)]), {}, {}
    return [*STRICT_NBVAL, *arguments], {}, {}


def _run_check(name: str, command: list[str], variables: dict[str, str], *, buffered: bool) -> bool:
    """Return whether `command` succeeds. `buffered` delays its output until it has exited."""
    process = subprocess.run(
        command,
        env=os.environ | _BASE_ENVIRONMENT | variables,
        stdout=subprocess.PIPE if buffered else None,
        stderr=subprocess.STDOUT,
    )
    if buffered:
        sys.stdout.buffer.write(f"\n== {name}\n".encode() + process.stdout + b"\n")
        sys.stdout.flush()
    return not process.returncode


def main(arguments: list[str]) -> int:
    """Run the checks that `arguments` select, and return the exit status."""
    options, variables, checks = _select_checks(arguments)
    # The browser tests are often idle, so a third process has CPU time for the other checks.
    executor = ThreadPoolExecutor(1)
    futures = {x: executor.submit(_run_check, x, *checks[x], buffered=True) for x in checks}
    try:
        passed = {"pytest": _run_check("pytest", [*_PYTEST, *options], variables, buffered=False)}
        passed |= {name: future.result() for name, future in futures.items()}
    finally:
        executor.shutdown(cancel_futures=True)  # after Ctrl+C, start no further checks
    if failed := [name for name in passed if not passed[name]]:
        print("\nFailed:", ", ".join(failed))
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

"""Sets up .venv and opens the course.

`python3 run.py test` runs the tests instead, `python3 run.py site` builds the web edition, and
`python3 run.py publish URL` records where your copy is public.
Other arguments go to the `layerbook` command, in the current directory:
python3 run.py --lang zh, python3 run.py save, python3 run.py mark HANDINS ...
"""

# Python 3.6 must be able to run this file, in order to find a newer Python.
import os
import subprocess
import sys
from pathlib import Path
from typing import List

from tools.install import interpreters
from tools.install.interpreters import format_version
from tools.install.messages import InstallError, format_message, print_message

ROOT = Path(__file__).resolve().parent
TOOL_MODULES = {"test": "tools.check", "site": "tools.site", "publish": "tools.publish"}


def exec_command(command: List[str]) -> int:
    """Replace this process with `command`. On Windows, wait for it and return its exit status."""
    if os.name == "posix":
        os.execv(command[0], command)
    child = subprocess.Popen(command)
    while child.returncode is None:
        try:
            child.wait()
        except KeyboardInterrupt:
            pass  # the child process receives Ctrl+C too, and handles it
    return child.returncode


def restart_with_supported_python(arguments: List[str]) -> int:
    """Run this script with `arguments` under .venv's Python or one from PATH."""
    minimum, actual = interpreters.read_minimum_version(ROOT), format_version(sys.version_info[:2])
    interpreter = interpreters.probe_interpreter(
        [str(interpreters.get_venv_python(ROOT / ".venv"))]
    )
    if not interpreter or interpreter.version < minimum:
        interpreter = next(iter(interpreters.find_interpreters(ROOT)), None)
        if not interpreter:
            tested = format_version(interpreters.read_tested_version(ROOT))
            values = {"minimum": format_version(minimum), "actual": actual, "tested": tested}
            sys.exit(format_message("python_too_old", **values))
        print_message("using_python", actual=actual, path=interpreter.path)
    return exec_command([interpreter.path, str(ROOT / "run.py"), *arguments])


def main(arguments: List[str]) -> int:
    """Install the project, run the command in `arguments`, and return its exit status."""
    if sys.version_info < interpreters.read_minimum_version(ROOT):
        return restart_with_supported_python(arguments)
    from tools.install.environment import Environment  # it needs a supported Python

    command = arguments[0] if arguments else ""
    needs_dev_tools, environment = command in ("test", "site"), Environment(ROOT)
    try:
        environment.ensure_installed(["slides", "gpt"] + ["dev"] * needs_dev_tools)
    except KeyboardInterrupt:
        sys.exit(format_message("interrupted"))
    except InstallError as error:
        if needs_dev_tools or error.code == "locked" or not environment.can_start():
            sys.exit(str(error))
        print(error, file=sys.stderr)
        print_message("starting_outdated")
    if command in TOOL_MODULES:
        os.chdir(str(ROOT))
        return exec_command([str(environment.python), "-m", TOOL_MODULES[command], *arguments[1:]])
    return exec_command([str(environment.python), "-m", "layerbook", *arguments])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

"""Parses the options of `layerbook mark`. torch is imported only after they are validated."""

import argparse
import math
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path

from layerbook.i18n import _


def _make_positive_parser(number_type: Callable[[str], float]) -> Callable[[str], float]:
    def parse_positive(text: str) -> float:
        if not 0 < (value := number_type(text)) < math.inf:
            raise argparse.ArgumentTypeError(_("the value must be greater than 0"))
        return value

    return parse_positive


def _parse_path(text: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(text)))


def _split_names(text: str) -> list[str]:
    return re.findall(r"[^\s,，、]+", text)


def _build_parser(parent_parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="layerbook mark",
        parents=[parent_parser],
        allow_abbrev=False,
        description=_(
            "Mark a class's homework. Writes marks.csv, report.html, and a page of feedback for "
            "each student."
        ),
        epilog=_(
            "This runs the students' code on your computer, with limits of time and memory, a "
            "scratch home and none of your private environment variables. On Linux it also "
            "confines the code's files and network, where the kernel allows. The command prints "
            "which protection is in force. On Windows and macOS the code can reach your files and "
            "the network, so docs/mark.md shows how to mark in a container."
        ),
    )
    add = parser.add_argument
    add(
        "handins",
        metavar="HANDINS",
        type=_parse_path,
        help=_("a folder or a zip, as Canvas, Moodle or 学习通 gives it, or one notebook"),
    )
    add(
        "--exercises",
        metavar="A,B",
        required=True,
        type=_split_names,
        action="extend",
        help=_("names of exercises, or of the guide's homework sets, such as class-1"),
    )
    add(
        "--out",
        metavar="DIR",
        required=True,
        type=_parse_path,
        help=_("the output directory"),
    )
    add(
        "--items",
        metavar="FILE",
        type=_parse_path,
        help=_("your own exercises and questions (default: teacher_items.py, if it is here)"),
    )
    add(
        "--worksheet",
        metavar="CSV",
        type=_parse_path,
        help=_("Moodle's grading worksheet, to be filled in as moodle.csv"),
    )
    add(
        "--roster",
        metavar="FILE",
        type=_parse_path,
        help=_("a class list (CSV or xlsx), which is used to match files to students"),
    )
    add(
        "--seconds",
        type=_make_positive_parser(float),
        default=10,
        help=_("CPU time limit for one answer, in seconds (default: 10)"),
    )
    add(
        "--memory",
        metavar="MB",
        type=_make_positive_parser(int),
        default=1500,
        help=_("memory limit for one answer (default: 1500)"),
    )
    add(
        "--jobs",
        type=_make_positive_parser(int),
        default=min(os.cpu_count() or 1, 4),
        help=_("number of students marked in parallel (default: one for each core, up to 4)"),
    )
    return parser


def main(arguments: list[str], parent_parser: argparse.ArgumentParser) -> int:
    """Run the command with `arguments`, adding `parent_parser`'s options. Return the status."""
    parser = _build_parser(parent_parser)
    options = parser.parse_args(arguments)

    if not options.exercises:
        parser.error(_("--exercises names no exercise"))
    try:
        for path in (options.handins, options.items, options.worksheet, options.roster):
            if path and not path.exists():
                raise ValueError(_("{path} does not exist.", path=path))
        from layerbook.homework import session

        session.run(options)
    except (ValueError, OSError) as error:
        print(error, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("", _("Marking was stopped."), sep="\n", file=sys.stderr)
        return 130
    return 0

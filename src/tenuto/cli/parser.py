"""Parses the command line. Values stay strings, since the API converts and validates them."""

import argparse
import re
from collections.abc import Sequence
from typing import Any, Literal, NoReturn, get_args, get_origin

from pydantic.fields import FieldInfo

import tenuto
from tenuto.errors import UsageError, find_closest_match, unknown_name_error
from tenuto.settings.read import (
    FIELDS,
    format_value,
    get_required_parts,
    to_flag,
    unknown_setting_error,
)
from tenuto.settings.schema import CoverageOptions, EvaluationOptions, Job, Sweep

_TASK_HELP = (
    "a Gymnasium id (Pendulum-v1), a dm_control task (dmc:cartpole-swingup), a grid (grid:cliff) "
    "or your own factory (plant.py:make_env)"
)
_COMMAND_HELP = {
    "train": "Train an agent, in a new run directory.",
    "resume": "Continue a run from its last checkpoint.",
    "eval": "Run episodes with a run's policy, and measure how it holds its actions.",
    "export": "Write a run's policy as one ONNX file, checked against the library.",
    "compare": "Train several methods on several tasks and seeds, and report on them.",
    "tradeoff": "Sweep the switching budget, and plot its cost beside the alternatives.",
    "study": "Run a study from a TOML file, or one of the papers' experiments.",
    "report": "Make the tables, figures and HTML page of runs, studies and other tools' curves.",
    "coverage": "Run SNAP's grid experiment: how far do repeated moves explore?",
    "list": "Show the methods, the tasks or the bundled studies.",
}
_ALIASES = {"init.run": ["--init-from"]}


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # argparse parses -1e-3 as a flag

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def parse(argv: Sequence[str]) -> tuple[str, dict[str, Any]]:
    """Return the command's name and the keyword arguments of its handler."""
    parser = _Parser(
        prog="tenuto",
        description=tenuto.__doc__,
        epilog="Start with: tenuto train Pendulum-v1 --method sdar --steps 6000",
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", parser_class=_Parser)
    commands = {
        name: subparsers.add_parser(name, help=text, description=text)
        for name, text in _COMMAND_HELP.items()
    }
    _add_train_arguments(commands["train"])
    _add_run_arguments(commands["resume"], commands["eval"], commands["export"])
    _add_study_arguments(commands["compare"], commands["tradeoff"], commands["study"])
    _add_report(commands["report"])
    commands["list"].add_argument("what", metavar="methods|tasks|studies")
    _add_field_flags(commands["coverage"], CoverageOptions.model_fields)
    commands["coverage"].add_argument("--out", metavar="FILE.png", help="Draw the heat maps.")
    for name in ("list", "coverage", "compare", "tradeoff", "study", "report"):
        commands[name].add_argument("--json", action="store_true", help="Print JSON.")
    for name in ("resume", "export", "compare", "tradeoff", "study"):
        commands[name].add_argument(
            "--accept-code-change",
            action="store_true",
            help="Continue although your env's or method's code has changed since training.",
        )

    if not argv or argv[0].startswith("-"):
        if not parser.parse_args(argv or ["--help"]).version:
            parser.error("give a command first")
        return "version", {}
    if argv[0] not in commands:
        raise unknown_name_error("command", argv[0], commands)
    arguments = [_normalize_flag(argument) for argument in argv[1:]]
    _reject_unknown_flags(commands[argv[0]], arguments)
    return argv[0], vars(commands[argv[0]].parse_args(arguments))


def _add_train_arguments(parser: _Parser) -> None:
    parser.usage = "tenuto train TASK [options] [--GROUP.SETTING VALUE ...]"
    parser.add_argument("task", metavar="TASK", help=_TASK_HELP)
    _add_field_flags(parser, Job.model_fields)
    parser.add_argument("--out", metavar="DIR", help="The run directory. (default: under runs/)")
    _add_setting_flags(parser)


def _add_study_arguments(compare: _Parser, tradeoff: _Parser, study: _Parser) -> None:
    compare.usage = (
        "tenuto compare TASK... --methods M... --out DIR [options] [--GROUP.SETTING VALUE ...]"
    )
    compare.add_argument("tasks", metavar="TASK", nargs="+", help=_TASK_HELP)
    compare.add_argument(
        "--methods", metavar="M", nargs="+", required=True, help="See `tenuto list methods`."
    )
    tradeoff.usage = "tenuto tradeoff TASK --out DIR [options] [--GROUP.SETTING VALUE ...]"
    tradeoff.add_argument("task", metavar="TASK", help=_TASK_HELP)
    _add_field_flags(tradeoff, Sweep.model_fields)
    for parser, seeds in ((compare, 5), (tradeoff, 3)):
        parser.add_argument(
            "--seeds", metavar="N", default=seeds, help=f"Number of seeds. (default: {seeds})"
        )
        parser.add_argument("--seed", metavar="S", help="The first seed. (default: 0)")
        parser.add_argument("--out", metavar="DIR", required=True, help="The study directory.")
        _add_field_flags(parser, {name: Job.model_fields[name] for name in ("preset", "steps")})
    study.add_argument("source", metavar="FILE.toml|NAME", help="see `tenuto list studies`")
    study.add_argument(
        "--scale", metavar="smoke|laptop|paper", help="(default: the file's; laptop if bundled)"
    )
    study.add_argument("--seeds", metavar="N", help="Number of seeds. (default: the file's)")
    for part in ("tasks", "arms"):
        study.add_argument(f"--{part}", metavar="NAME", nargs="+", help="Run only these.")
    study.add_argument(
        "--out", metavar="DIR", help="The study directory. (default: under studies/)"
    )
    study.add_argument("--quiet", action="store_true", help="Show no progress.")
    for parser in (compare, tradeoff, study):
        parser.add_argument("--dry-run", action="store_true", help="List the runs, with estimates.")
        parser.add_argument("--engine", metavar="local|ray|slurm", help="(default: local)")
        parser.add_argument("--workers", metavar="N", help="Maximum concurrent runs.")
        parser.add_argument(
            "--together", metavar="N", help="Seeds in one program. (default: 16 on a GPU, else 1)"
        )
        parser.add_argument("--engine-options", metavar="JSON", help='As in {"partition": "cpu"}.')
    _add_setting_flags(compare)
    _add_setting_flags(tradeoff)


def _add_report(parser: _Parser) -> None:
    parser.add_argument("paths", metavar="PATH", nargs="+", help="a directory of runs, or a CSV")
    parser.add_argument(
        "--out", metavar="FILE.html", help="(default: report.html, in the folder if there is one)"
    )
    pairs: dict[str, Any] = {"nargs": "+", "action": "extend", "type": _pair, "default": []}
    parser.add_argument(
        "--columns", metavar="OURS=THEIRS", help="A CSV's names, as in step=frame.", **pairs
    )
    # A task or method name may contain "=", and a column name does not.
    label_pairs = pairs.copy()
    label_pairs["type"] = lambda word: tuple(word.split("=", 1)) if "=" in word else _pair(word)
    parser.add_argument(
        "--labels",
        metavar="COLUMN=VALUE",
        help="The task, method or seed of a CSV that lacks that column.",
        **label_pairs,
    )
    parser.add_argument(
        "--random", metavar="TASK=RETURN", help="A random policy's return.", **pairs
    )


def _pair(argument: str) -> tuple[str, str]:
    name, equals, value = argument.rpartition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"'{argument}' has no =. Paths go before the options")
    return name, value


def _add_setting_flags(parser: _Parser) -> None:
    parser.epilog = (
        "Flags override the config file, which overrides the preset. The preset sets what is "
        "left; a run's run.json has all the values that it used."
    )
    parser.add_argument("--config", metavar="FILE.toml", help="A file of settings.")
    parser.add_argument("--quiet", action="store_true", help="Show no progress.")
    groups: dict[str, Any] = {}
    for name, field in FIELDS.items():
        group = name.split(".")[0]
        if group not in groups:
            groups[group] = parser.add_argument_group(f"{group} settings")
        argument_options: dict[str, Any] = {"metavar": "VALUE"}
        if field.annotation is bool:
            argument_options = {"metavar": "true|false", "nargs": "?", "const": True}
        elif get_origin(field.annotation) is Literal:
            argument_options = {"metavar": "|".join(get_args(field.annotation))}
        elif isinstance(field.default, tuple):
            argument_options = {"metavar": "N", "nargs": "+"}
        required_parts = (
            f" ({', '.join(get_required_parts(name))})" if get_required_parts(name) else ""
        )
        flags = [to_flag(name), *_ALIASES.get(name, ())]
        groups[group].add_argument(
            *flags,
            default=argparse.SUPPRESS,
            help=f"{field.description}{required_parts}",
            **argument_options,
        )


def _add_run_arguments(resume: _Parser, evaluate: _Parser, export: _Parser) -> None:
    for parser in (resume, evaluate, export):
        parser.add_argument("path", metavar="DIR", help="the run directory")
        parser.add_argument("--task", help=f"Needed for a run on your own code: {_TASK_HELP}.")
        parser.add_argument("--method", metavar="FILE.py:NAME", help="Needed for your own method.")
    resume.add_argument("--steps", metavar="N", help="The new total. (default: the run's own)")
    resume.add_argument("--quiet", action="store_true", help="Show no progress.")
    for parser in (evaluate, export):
        _add_field_flags(parser, EvaluationOptions.model_fields)
        parser.add_argument(
            "--best", action="store_true", help="Use the best policy, not the last."
        )
        parser.add_argument("--json", action="store_true", help="Print JSON.")
    evaluate.add_argument("--deterministic", action="store_true", help="Do not sample switches.")
    evaluate.add_argument("--video", metavar="FILE.mp4|FILE.gif", help="Record the first episode.")
    export.add_argument("--out", metavar="FILE.onnx", help="(default: DIR/controller.onnx)")
    export.add_argument("--stochastic", action="store_true", help="Sample switches, as eval does.")


def _add_field_flags(parser: _Parser, fields: dict[str, FieldInfo]) -> None:
    for name, field in fields.items():
        text = f"{field.description} (default: {format_value(field.default)})"
        is_sequence = isinstance(field.default, tuple)
        parser.add_argument(to_flag(name), nargs="+" if is_sequence else None, help=text)


def _normalize_flag(argument: str) -> str:
    flag, equals, value = argument.partition("=")
    return flag.replace("_", "-") + equals + value if argument.startswith("--") else argument


def _reject_unknown_flags(parser: _Parser, arguments: Sequence[str]) -> None:
    known_flags = parser._option_string_actions
    for flag in (argument.partition("=")[0] for argument in arguments):
        if flag == "--":
            return
        if flag in known_flags or not flag.startswith("--"):
            continue
        options = [name for name in known_flags if name.startswith("--") and "." not in name]
        if parser.prog.endswith(("train", "compare", "tradeoff")) and (
            "." in flag or not find_closest_match(flag, options)
        ):
            raise unknown_setting_error(flag, flag=True)
        raise unknown_name_error("option", flag, options)


def pop_settings(options: dict[str, Any]) -> dict[str, Any]:
    """Remove and return the settings. The arguments of a list, such as "64 64", are joined."""
    settings = {name: options.pop(name) for name in list(options) if "." in name}
    return {k: " ".join(v) if isinstance(v, list) else v for k, v in settings.items()}

"""The entry point: parse, dispatch, and turn errors into one message and an exit code."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from tenuto.cli.parser import parse
from tenuto.errors import Interrupted, TenutoError


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a user's name may not fit its encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            command, arguments = parse(sys.argv[1:] if argv is None else argv)

            from tenuto.cli.commands import COMMANDS

            COMMANDS[command](**arguments)
            sys.stdout.flush()
    except TenutoError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_code
    except Interrupted as interruption:
        print(interruption, file=sys.stderr)
        return interruption.exit_code
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    except BrokenPipeError:  # the reader, such as `head`, closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"warning: {message}", file=sys.stderr)

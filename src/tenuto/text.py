"""Escape user-supplied names for terminals, file paths, LaTeX and spreadsheets."""

import hashlib
import re

_LATEX_ESCAPES = {c: f"\\{c}" for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # At the start of a row, these would be read as options of the line break before it.
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
}


def to_printable(name: str) -> str:
    """Replace newlines and other non-printable characters in `name` with spaces."""
    return "".join(c if c.isprintable() else " " for c in name)


def to_file_name(name: str) -> str:
    """Return a safe path component. If it differs from `name`, a hash suffix keeps it unique."""
    safe = re.sub(r"[^A-Za-z0-9_.=-]+", "-", name).strip(".-")[:60].rstrip(".-")
    if safe and safe == name:
        return safe
    return f"{safe}-{hashlib.sha256(name.encode()).hexdigest()[:6]}".lstrip("-")


def escape_latex(name: str) -> str:
    return to_printable(name).translate(str.maketrans(_LATEX_ESCAPES))


def escape_spreadsheet(name: str) -> str:
    """Prefix an apostrophe if a spreadsheet would evaluate `name` as a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name

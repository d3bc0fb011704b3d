from beartype import beartype


def check(function):
    """beartype, less the hints with `Self`, which it only understands on whole classes."""
    hints = function.__annotations__
    function.__annotations__ = {k: hint for k, hint in hints.items() if "Self" not in repr(hint)}
    return beartype(function)

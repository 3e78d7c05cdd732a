"""The errors that Longgame raises on purpose. Each message gives the cause and the fix."""


class LonggameError(Exception):
    """A problem that the user can put right. The command line prints it and exits with 2."""


class InputError(LonggameError, ValueError):
    """A file, array, id or setting that cannot be used as given."""


class StorageError(LonggameError):
    """Something saved is missing, damaged, too new, or cannot be written."""


class DivergenceError(LonggameError):
    """Training produced values that cannot be right."""


class MissingExtraError(LonggameError, ImportError):
    """A feature needs packages that are not installed."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(
            f"{feature} needs the '{extra}' extra. In a Longgame checkout, run: "
            f'pip install ".[{extra}]" (or: uv sync --extra {extra})'
        )

"""The exception for invalid input, and helpers that put a user's text into its message."""


class InputError(ValueError):
    """Invalid input. The message names the file or parameter, the value and the remedy."""

    def __init__(self, message: str, remedy_code: str = "") -> None:
        """Store `message`, and the Python `remedy_code` that fixes the input, if any."""
        super().__init__(f"{message}\n{remedy_code}" if remedy_code else message)
        self.message, self.remedy_code = message, remedy_code


def escape_unprintable(text: str) -> str:
    """Return `text` with line breaks and terminal codes written as escape sequences."""
    return text if text.isprintable() else repr(text)[1:-1]


def quote_value(text: object, limit: int = 40) -> str:
    """Return `text` in quotes for an error message, truncated to `limit` characters."""
    full_text = str(text)
    return repr(full_text if len(full_text) <= limit else full_text[:limit] + "…")

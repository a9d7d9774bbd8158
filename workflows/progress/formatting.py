"""Formatting durations and file names for terminals, pages and JSON."""


def format_duration(seconds: float) -> str:
    """Return `seconds` as hours:minutes:seconds."""
    minutes, remainder = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{remainder:02}"


def escape_unprintable(value: object) -> str:
    """Return `value` as text, with escapes for control characters and for a file name's bytes that are not UTF-8."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)

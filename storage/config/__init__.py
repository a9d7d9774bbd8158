"""Reading YAML into validated settings, with errors that name the file, the key and the nearest valid one.

YAML infers each value's type from its spelling, so ``010`` becomes 8 and ``no`` False. Here a value stays text
(`parsing`) until its field is known, and is then converted to that field's type (`fields`).
"""

from highband.storage.config.fields import infer_types, suggest_choice, validate_settings
from highband.storage.config.parsing import PlainScalar, parse_value, read_yaml

__all__ = ["PlainScalar", "infer_types", "parse_value", "read_yaml", "suggest_choice", "validate_settings"]

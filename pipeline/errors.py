"""The base of every error that highband reports to its user."""


class HighbandError(Exception):
    """An error that the user can correct. The one-line message gives the cause and the remedy."""

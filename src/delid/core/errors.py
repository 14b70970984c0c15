"""Errors that a user can act on. The command line prints their message and exits with status 2."""


class DelidError(Exception):
    """The job could not be done, for the reason in the message."""


class InputError(DelidError):
    """A file, an argument or an option is missing, damaged or wrong."""


class UnsupportedError(DelidError):
    """The input is sound, but uses something that delid does not model."""


class ToolchainError(DelidError):
    """A tool or an optional package is missing or has failed."""

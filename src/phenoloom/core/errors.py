"""The error that users can act on."""


class InputError(ValueError):
    """A fault in the data or the settings. Its message names the cause; the command exits with status 2."""

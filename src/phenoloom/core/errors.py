"""The error that users can act on."""


class InputError(ValueError):
    """A fault in the data or the settings. Its message names the cause; the command exits with status 2."""


class OutcomeAbsent(InputError):
    """The data holds no such outcome at all, as opposed to a faulty one."""

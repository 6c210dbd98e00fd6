"""Errors that the user can fix. The node and the CLI print them as one line, with no traceback."""


class VadError(Exception):
    """Base class of the errors whose message names the cause, so that no traceback is needed."""


class SettingsError(VadError):
    """A parameter has an invalid value."""


class InputError(VadError):
    """An image, audio stream, video, table or path is invalid or cannot be read."""


class ModelError(VadError):
    """A model file is missing or corrupt."""


class DeviceError(VadError):
    """The requested compute device cannot be used."""

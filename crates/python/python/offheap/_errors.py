"""The package's exceptions. A wrong argument is a plain `TypeError` or `ValueError`."""


class Error(Exception):
    """The base of the package's exceptions."""


class NoRoomError(Error):
    """Something irreplaceable fits neither the memory budget nor the disk quota."""


class ProducerError(Error):
    """Your function or source failed. If it raised in Python, that exception is the `__cause__`."""


class SchemaError(Error, ValueError):
    """A column cannot be stored, found or compared as was asked. The message names it."""


class StorageError(Error):
    """The store's folder cannot be opened, written or read."""


class ClosedError(Error):
    """The store is closed, the table is unpersisted or replaced, or this is a forked child."""

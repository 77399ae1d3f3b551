"""Executes the chapters under papermill, builds the HTML book, and holds the command line."""


class PublishingError(Exception):
    """A failure that the command line reports as one message, without a traceback."""

"""The command on a store."""


def store() -> None:
    """List a store's artifacts, or remove those that no run refers to."""

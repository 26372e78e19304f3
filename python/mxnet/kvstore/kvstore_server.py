"""What a program that runs MXNet's parameter server by hand finds in its place."""

from typing import Any


class KVStoreServer:
    """The server of a store. remx's workers keep their stores themselves, so there is never anything to serve."""

    def __init__(self, kvstore: Any) -> None:
        self.kvstore = kvstore

    def run(self) -> None:
        """Returns at once, as MXNet's does in a process that is no server."""

"""What the tests of `tune` share, beside their fixtures."""

import json

from tcgemm._tune import store as _store

TUNED = "tuned for this GPU"
SHAPE = 24, 16, 512


def restart():
    """Leaves the store as a new process would find it."""
    _store._in_use = None
    _store.load()


def entries_of(store):
    return json.loads(store.read_text())["entries"]

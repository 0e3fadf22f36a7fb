import pytest

import offheap


@pytest.fixture
def store(tmp_path):
    with offheap.Store("64MiB", tmp_path / "spill") as opened:
        yield opened

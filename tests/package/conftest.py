"""The builds that these tests share. Start them with tests/package/run."""

import shutil
from collections.abc import Iterator

import pytest
from builds import Builds
from harness import host


@pytest.fixture(scope="session")
def builds() -> Iterator[Builds]:
    for need in ("namespaces", "tracepoints"):
        assert host.meets(need), f"these tests need root, and {need}"
    folder = host.public_folder()
    yield Builds(folder)
    shutil.rmtree(folder)

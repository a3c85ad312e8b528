"""Fixtures for the tests that need a guest with systemd."""

from collections.abc import Callable, Iterator
from contextlib import closing

import pytest
from actor import Actor
from harness import Rig
from service import Service


@pytest.fixture
def engine(request: pytest.FixtureRequest) -> str:
    """Unless the test says otherwise, the one that the installed service chooses."""
    return str(getattr(request, "param", "bpf"))


@pytest.fixture
def service(engine: str) -> Iterator[Service]:
    """The installed service, not yet started."""
    with closing(Service(engine)) as made:
        yield made


@pytest.fixture
def new_actor(rig: Rig) -> Callable[[], Actor]:
    return lambda: Actor(rig.folder)

"""Fixtures for the tests that need a guest with systemd."""

from collections.abc import Callable, Iterator
from contextlib import closing

import pytest
from actor import Actor
from harness import Rig
from service import Service


@pytest.fixture
def service() -> Iterator[Service]:
    """The installed service, not yet started."""
    with closing(Service()) as made:
        yield made


@pytest.fixture
def new_actor(rig: Rig) -> Callable[[], Actor]:
    return lambda: Actor(rig.folder)

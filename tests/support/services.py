"""PostgreSQL, Redis and Aegra, for the tests that need them. `source .ci/services` provides all three."""

import contextlib
import os
import secrets
import socket
from urllib.parse import urlsplit

import pytest

POSTGRES = "PLANLOOM_TEST_POSTGRES"
"""The URL of a server on which the tests may create and drop databases."""
REDIS = "PLANLOOM_TEST_REDIS"
"""The URL of a Redis server."""
AEGRA = "PLANLOOM_TEST_AEGRA"
"""A Python interpreter that has deploy/requirements.txt and Planloom installed."""


def require(variable):
    """The variable's value. Without it, the test is skipped."""
    return os.environ.get(variable) or pytest.skip(f"{variable} is not set; run `source .ci/services` first")


@contextlib.contextmanager
def new_database(server_url=None):
    """The URL, password included, of an empty PostgreSQL database that is dropped afterwards."""
    server_url = server_url or require(POSTGRES)
    import psycopg

    name = f"planloom_{secrets.token_hex(6)}"
    with psycopg.connect(server_url, autocommit=True) as server:
        server.execute(f"CREATE DATABASE {name}")
    try:
        yield urlsplit(server_url)._replace(path=f"/{name}").geturl()
    finally:
        with psycopg.connect(server_url, autocommit=True) as server:
            server.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def postgres_url():
    """`new_database` as a fixture. Import it into the test module or its conftest."""
    with new_database() as url:
        yield url


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]

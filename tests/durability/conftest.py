import pytest

from tests.durability.storage import Memory, Postgres, Sqlite
from tests.support import services


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def database(request, tmp_path):
    if request.param == "postgres":
        with services.new_database() as url:
            yield Postgres(url)
    else:
        yield Memory() if request.param == "memory" else Sqlite(tmp_path / "runs.db")


@pytest.fixture
def saving(database, run):
    with database.open(run) as opened:
        yield opened


@pytest.fixture
def memory(run):
    with Memory().open(run) as opened:
        yield opened

"""pandas' labels survive a result. A stand-in has the few members that are read, for where pandas is absent."""

from types import SimpleNamespace

import pytest

from planloom import create_plan_agent
from planloom.calls.media import separate
from planloom.calls.results import read_output
from planloom.tasks.values import to_json
from tests.support.harness import call, given, tasks


class StandIn:
    columns = index = None

    def __init__(self, rows, labels, names):
        self._rows, self.index = rows, SimpleNamespace(names=names, tolist=lambda: labels)

    def to_dict(self, orient):
        return self._rows


def real(rows, labels, names):
    pandas = pytest.importorskip("pandas")
    return pandas.DataFrame(rows, index=pandas.Index(labels).set_names(names))


@pytest.mark.parametrize("frame", [StandIn, real])
@pytest.mark.parametrize(
    ("labels", "names", "expected", "note"),
    [
        ([0], [None], {"n": 5}, ""),
        ([2024], [None], {"n": 5}, "index: [2024]"),
        (["mean"], [None], {"index": "mean", "n": 5}, ""),
        ([2024], ["year"], {"year": 2024, "n": 5}, ""),
        ([("N", 1)], ["region", None], {"region": "N", "level_1": 1, "n": 5}, ""),
        ([5], ["n"], {"n": 5}, ""),
        ([6], ["n"], {"n_": 6, "n": 5}, ""),
    ],
)
def test_a_data_frame_keeps_its_index(frame, labels, names, expected, note):
    got = read_output(frame([{"n": 5}], labels, names))
    assert (to_json(got.value), separate(None, got.content).note) == ([expected], note)


def test_a_series_is_a_list_with_its_labels_beside_it():
    got = read_output(pytest.importorskip("pandas").Series({"north": 1, "south": 2}))
    assert separate(to_json(got.value), got.content).text == '[1, 2]\nindex: ["north","south"]'


def test_so_is_one_in_a_field():
    got = read_output({"sales": pytest.importorskip("pandas").Series({"north": 1}), "year": 2026})
    assert separate(to_json(got.value), got.content).text.endswith('\nindex of sales: ["north"]')


def test_columns_of_one_name_are_all_kept(run):
    pandas = pytest.importorskip("pandas")

    def joined():
        """Join customers and orders."""
        return pandas.DataFrame([[1, "Ann", 7]], columns=["id", "name", "id"])

    out = run(create_plan_agent(None, [joined]), given(call("t", "joined")))
    assert tasks(out)["t"]["result"] == [{"id": 1, "name": "Ann", "id_": 7}]

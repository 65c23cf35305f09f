"""Programs written against a release keep working, and the files that it saved stay as it wrote them."""

import hashlib
from pathlib import Path

import pytest
import yaml

from tests.release.compare import breaks
from tests.release.surface import arguments_of, describe

FIXTURES = Path(__file__).with_name("fixtures")
ROOT = Path(__file__).parents[2]
CHECKSUMS = [line.split() for line in (FIXTURES / "SHA256SUMS").read_text().splitlines()]
INTENDED_CHANGES = {
    "planloom.create_plan_agent: the default of review changed from 'end' to 'auto'",
    "$ planloom accuracy: --review(default=end) is gone",
}


@pytest.mark.parametrize("release", sorted(FIXTURES.glob("*.yaml")), ids=lambda path: path.stem)
def test_what_a_release_offered_is_still_there(release):
    found = breaks(yaml.safe_load(release.read_text(encoding="utf-8")), describe())
    unintended = [change for change in found if change not in INTENDED_CHANGES]
    assert not unintended, "\n".join([f"These break programs written for {release.stem}:", *unintended])


@pytest.mark.parametrize(("checksum", "path"), CHECKSUMS, ids=[path for _, path in CHECKSUMS])
def test_a_released_fixture_is_unchanged(checksum, path):
    assert hashlib.sha256((ROOT / path).read_bytes()).hexdigest() == checksum, (
        f"{path} was written by a release. Restore it, and add a new fixture for a new format."
    )


def surface_of(function):
    return {"offers": {}, "demands": {}, "arguments": {"f": arguments_of(function)}}


@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        (lambda a, b=1, *, c=2, **more: 0, []),
        (lambda a=0, b=1, new=3, *, newer=4, c=2, **rest: 0, []),
        (lambda a, b=1, c=2, **more: 0, []),
        (lambda a, b=1, **more: 0, ["c is gone"]),
        (lambda a, b=1, *, c=2: 0, ["**keywords is gone"]),
        (lambda x, b=1, *, c=2, **more: 0, ["a is gone", "x is now required"]),
        (lambda a, new=0, b=1, *, c=2, **more: 0, ["b is no longer at position 2"]),
        (lambda a, *, b=1, c=2, **more: 0, ["b is no longer at position 2"]),
        (lambda a, b, *, c=2, **more: 0, ["b is now required"]),
        (lambda a, b=1, *, c=2, new, **more: 0, ["new is now required"]),
        (lambda a, b=5, *, c=2, **more: 0, ["the default of b changed from 1 to 5"]),
    ],
)
def test_the_guard_passes_additions_and_names_each_broken_call(changed, expected):
    released = surface_of(lambda a, b=1, *, c=2, **more: 0)
    assert breaks(released, surface_of(changed)) == [f"f: {change}" for change in expected]


def test_the_guard_names_what_is_gone_and_what_is_newly_demanded():
    released = {
        "offers": {"run": ["--db", "--json"]},
        "demands": {},
        "arguments": {"f": [], "g": []},
    }
    current = {
        "offers": {"run": ["--db", "--new"]},
        "demands": {"run": ["--new"], "added": ["--any"]},
        "arguments": {"g": ["async"]},
    }
    assert breaks(released, current) == [
        "run: --json is gone",
        "run: --new is now required",
        "f: it can no longer be called",
        "g: it is now async",
    ]

"""Places boxes in layers, with few crossings and with lanes for the edges that pass a layer by."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from planloom.display.boxes import Box

_SWEEPS = 4
_LANE = 12.0


@dataclass(eq=False)
class Spot:
    """A box's place in a layer, or a lane that the edges out of a box pass through."""

    layer: int
    size: float
    middle: float = 0.0
    above: list["Spot"] = field(default_factory=list)
    below: list["Spot"] = field(default_factory=list)


def place(boxes: Sequence[Box], size: float) -> dict[Box, list[Spot]]:
    """For each box its own spot, then its lane in each later layer. `size` is a box's room across a layer."""
    trails = {box: [Spot(box.layer, size)] for box in boxes}
    for box in boxes:
        for source in box.after:
            trail = trails[source]
            while trail[-1].layer < box.layer - 1:
                trail.append(Spot(trail[-1].layer + 1, _LANE))
                _join(trail[-2], trail[-1])
            _join(trail[box.layer - source.layer - 1], trails[box][0])
    layers: list[list[Spot]] = [[] for _ in range(boxes[-1].layer + 1)]
    spots = [spot for trail in trails.values() for spot in trail]
    for spot in spots:
        layers[spot.layer].append(spot)
    _settle(layers[0], [0.0] * len(layers[0]))
    for sweep in range(2 * _SWEEPS + 1):
        downward = sweep % 2 == 0
        for layer in layers[1:] if downward else layers[-2::-1]:
            wanted = {
                spot: fmean(other.middle for other in (spot.above if downward else spot.below) or [spot])
                for spot in layer
            }
            layer.sort(key=wanted.__getitem__)
            _settle(layer, [wanted[spot] for spot in layer])
    edge = min(spot.middle - spot.size / 2 for spot in spots)
    for spot in spots:
        spot.middle -= edge
    return trails


def _join(upper: Spot, lower: Spot) -> None:
    upper.below.append(lower)
    lower.above.append(upper)


def _settle(layer: Sequence[Spot], wanted: Sequence[float]) -> None:
    """Put spots as near as can be to where they are wanted, in order and apart: those that collide move as one."""
    offsets, end = [], 0.0
    for spot in layer:
        offsets.append(end + spot.size / 2)
        end += spot.size
    clumps: list[tuple[float, int]] = []
    for want, offset in zip(wanted, offsets, strict=True):
        shift, members = want - offset, 1
        while clumps and clumps[-1][0] > shift:
            other, others = clumps.pop()
            shift, members = (shift * members + other * others) / (members + others), members + others
        clumps.append((shift, members))
    shifts = (shift for shift, members in clumps for _ in range(members))
    for spot, offset, shift in zip(layer, offsets, shifts, strict=True):
        spot.middle = offset + shift

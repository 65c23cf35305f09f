"""Orders texts by how well they match a request, by their words alone: no model call and no index to keep."""

import functools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping

_CLAUSE_END = re.compile(r"[.?!;,]\s|[\n。？！；，]|\s(?:and|then|also)\s")
_HEAD_WEIGHT = 2


def ranked(request: str, texts: Mapping[str, tuple[str, str]]) -> list[str]:
    """The names in `texts`, best first. Each has a heading, which counts for more, and a body."""
    index = _Index({name: _counts(*text) for name, text in texts.items()})
    # A request often asks for several things, and the wordiest must not crowd the others out.
    scores = dict.fromkeys(texts, 0.0)
    for clause in dict.fromkeys(_CLAUSE_END.split(request)):
        found = index.scores(clause)
        scale = math.sqrt(max(found.values(), default=1))
        for name, score in found.items():
            scores[name] = max(scores[name], score / scale)
    return sorted(texts, key=lambda name: -scores[name])


def _words(text: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", text).lower()
    latin = [
        re.sub(r"(?<=\w{3})(ing|ed|es|s|e|y|ies)$", "", word)[:6]
        for word in re.findall(r"[^\W_\u2e80-\ud7ff]+", spaced)
    ]
    # Chinese, Japanese and Korean have no spaces to split at, so pairs of characters stand for words.
    return latin + re.findall(r"(?=([\u2e80-\ud7ff]{2}))", spaced)


@functools.lru_cache(maxsize=4096)
def _counts(heading: str, body: str) -> Counter[str]:
    return Counter(_words(heading) * _HEAD_WEIGHT + _words(body))


class _Index:
    """Okapi BM25, with its usual constants."""

    def __init__(self, counts: Mapping[str, Counter[str]]) -> None:
        self._size = len(counts)
        self._holders: dict[str, dict[str, float]] = {}
        average = sum(count.total() for count in counts.values()) / len(counts) or 1
        for name, count in counts.items():
            damping = 1.2 * (0.25 + 0.75 * count.total() / average)
            for word, times in count.items():
                self._holders.setdefault(word, {})[name] = times * 2.2 / (times + damping)

    def scores(self, request: str) -> dict[str, float]:
        scores: dict[str, float] = defaultdict(float)
        for word in dict.fromkeys(_words(request)):
            holders = self._holders.get(word, {})
            rarity = math.log(1 + (self._size - len(holders) + 0.5) / (len(holders) + 0.5))
            for name, weight in holders.items():
                scores[name] += rarity * weight
        return scores

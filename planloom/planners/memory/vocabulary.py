"""The words that plan memory knows. A word that is missing here costs a planning call, and nothing worse."""

import re

from planloom.planners import language

NUMBERS = {"double": 2, "twice": 2, "half": 2, "halve": 2, "square": 2, "squared": 2, "triple": 3}
NUMBERS |= {"dozen": 12, "%": 100, "percent": 100, "倍": 2, "半": 2}
"""Words that put a number in a plan."""

FORMULAS = frozenset(("expression", "expr", "formula"))
PROSE = frozenset(("subject", "title", "body", "message", "text", "note", "question", "prompt", "query"))
"""Arguments that hold sentences, into which a slot may be spliced."""

_PLAIN = """
a an the and or of in on at to for from with by about as into is are be has have it its this that these those
each every all their them s what which using use based given above
get find look up fetch search read list extract pull out write draft compose summarise summarize describe explain
compare combine check choose pick give return report say tell state put turn make rank sort
summary result results answer text sentence line paragraph name names value values item items data details
information short brief briefly plain main key current user request hi hello dear here your thanks regards
"""
PLAIN = frozenset(
    [*_PLAIN.split(), *"的和与在从中把将为对根据用总结概括提取列出写获查询结果内容信息简要短回答你您好"]
)
"""Words that say what to do, and cannot have come from a value."""

_ANSWERING = "i you was were been done sent saved created added found sum total product + * × ="
ANSWERING = frozenset(_ANSWERING.split())
"""More such words, for the wording of a program's answer."""

_ACTION = re.compile(
    r"(?:^|_)(?:action|op|operation|operator|verb|command|cmd|method|mode|direction|state|status|kind|type"
    r"|sql|code|script|expression|expr|formula)$"
)
_THING = re.compile(r"(?:^|_)(?:city|location|place|region|country|origin|name|person|company|product)$")
_FUNCTIONS = re.compile(
    r"\b(?:abs|round|floor|ceil|sqrt|pow|exp|ln|log10|log2|log|min|max|sum|mean|median|pi)\b"
)
_LEANS_BACK = re.compile(
    r"^\W*(?:and|now|also|then|but|ok|okay|yes|no|what about|how about)\b"
    r"|\b(?:it|that|this|them|those|these|he|she|him|her|they|there|same|again|too|as well|instead|previous|last)\b"
    r"|[呢再也那这它他她]|同样|刚才|上面",
    re.IGNORECASE,
)


def is_action(key: str) -> bool:
    """Whether an argument says what a tool is to do, or holds code. Its text is never a slot."""
    return bool(_ACTION.search(key.lower())) and not re.search(r"(?:zip|postal|country|currency)_code$", key)


def is_thing(key: str) -> bool:
    """Whether an argument plainly takes a person, a place or a thing, and so no verb."""
    return bool(_THING.search(key.lower()))


def is_arithmetic(text: str) -> bool:
    return bool(re.fullmatch(r"[-+*/%^×÷()\[\],.0-9\s]*", _FUNCTIONS.sub("", text)))


def stands_alone(request: str, tool_names: list[str]) -> bool:
    """Whether a request in mid-conversation says by itself what to do, unlike "and in Lyon?"."""
    said = set(language.words(request))

    def is_named(tool: str) -> bool:
        """One word of the name is too little: "order A7" fits `cancel_order` and `track_order` alike."""
        name = set(language.words(re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", tool))) - {"get", "fetch"}
        return bool(name - PLAIN) and name <= said

    return bool(tool_names) and not _LEANS_BACK.search(request) and all(map(is_named, tool_names))

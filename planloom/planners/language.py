"""The little that the planners know of English and Chinese, where they have no model to ask."""

import re
import unicodedata
from collections.abc import Mapping
from decimal import Decimal
from typing import Literal, NamedTuple

Language = Literal["en", "zh"]
Wording = str | Mapping[str, str]
"""One text, or one for each language."""

HAN = "\u3400-\u9fff"
QUOTES = {'"': '"', "'": "'", "“": "”", "‘": "’", "「": "」", "『": "』", "《": "》"}

# Chinese has no spaces, so each of its characters is a token.
_TOKEN = re.compile(rf"(?:[^\W\d{HAN}]|[\u0300-\u036f])+|\d+|\S")
_CLAUSE = re.compile(
    r"[\n\r;；，。！？、—]|[,.:!?](?:\s|$)|\s(?:-+|&+|\|+)\s|[^\W\d],[^\W\d]"
    r"|(?<![\w.@/-])(?:and|or|but|then|also|if|unless|until|when|while|once|after|afterwards|before|because"
    r"|except|without|instead|only|not|no|never|cannot|dont|cancel|\w+n['’]t)(?![\w.@/-])"
    r"|然后|接着|同时|顺便|以及|或者|还有|之后|以后|之前|如果|除非|除了|取消|算了|[但再不没勿]"
    r"|(?<!合)并|(?<![类级区性分特个识告])别",
    re.IGNORECASE,
)
_ASKS = re.compile(
    r"^\W*(?:what|who|where|when|why|how|which|tell|show|give|help|explain|list|find|search|write|make"
    r"|send|delete|remove|run|play|book|open|translate|calculate)\b|[?？吗呢]\s*$|什么|怎么|多少|[谁哪]|^(?:请|帮|讲|告诉)",
    re.IGNORECASE,
)
_TALKS = re.compile(
    r"(?<![\w.@/-])(?:i|me|my|you|your|we|it|that|this|a|an|is|are|was|do|can|hi|hello|hey|thanks|thank|ok"
    r"|okay|yes|sorry|wait|hmm+|please|bye|morning|whatever|dunno|moment|later|nobody|nothing|none"
    r"|(?:hold|hang) on|start (?:over|again)|go back|one sec(?:ond)?)(?![\w.@/-])"
    r"|[我你您它吧啊嗯了]|谢谢|好的|等等|稍等|等会|返回|重来|随便|一下|[个些]",
    re.IGNORECASE,
)
_CANCELS = re.compile(
    r"(?:no\W+)?(?:no|nope|nah|no thanks|cancel(?: it| that)?|stop|quit|abort|never ?mind|forget (?:it|that))"
    r"|取消|算了吧?|不用了?|不要了?|不",
    re.IGNORECASE,
)
_AGREES = re.compile(
    r"y|yes|yes please|yeah|yep|yup|ok|okay|sure|correct|right|是的?|对|好的?|可以", re.IGNORECASE
)
_NUMBER = re.compile(
    r"[-+]?(?:(?:0|[1-9][0-9]*|[1-9][0-9]{0,2}(?:,[0-9]{3})+)(?:\.[0-9]+)?|\.[0-9]+)(?:e[-+]?[0-9]{1,3})?"
)
_NUMERAL = re.compile(
    r"(?:twen|thir|for|fif|six|seven|eigh|nine)ty|hundred|thousand|lakh|crore|[mb]illion|dozen|half|minus|negative"
    r"|[〇两十百千万亿点半负]"
)
_FLOAT_DIGITS = 15
_DIGITS_ZH = "零一二三四五六七八九"
_NUMBER_WORDS = {
    word: value
    for value, word in enumerate(
        ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
    )
}
_NUMBER_WORDS |= {digit: value for value, digit in enumerate(_DIGITS_ZH)} | {"两": 2}
_NUMBER_WORDS |= {
    f"{_DIGITS_ZH[tens] if tens > 1 else ''}十{_DIGITS_ZH[ones] if ones else ''}": 10 * tens + ones
    for tens in range(1, 10)
    for ones in range(10)
}


class Token(NamedTuple):
    word: str
    start: int
    end: int


def tokens(text: str) -> list[Token]:
    return [Token(folded(found[0]), *found.span()) for found in _TOKEN.finditer(text)]


def words(text: str) -> list[str]:
    return [token.word for token in tokens(text)]


def folded(text: str) -> str:
    """Make case, full-width forms and the kind of apostrophe count for nothing."""
    return unicodedata.normalize("NFKC", text).casefold().replace("’", "'").replace("−", "-")


def language_of(text: str) -> Language:
    return "zh" if len(re.findall(f"[{HAN}]", text)) >= max(len(re.findall("[A-Za-z]+", text)), 1) else "en"


def worded(wording: Wording, language: Language) -> str:
    return wording if isinstance(wording, str) else wording.get(language) or next(iter(wording.values()))


def unquoted(text: str) -> str | None:
    """What is between the quotes, if the text is one quotation."""
    closing = QUOTES.get(text[:1])
    if closing is None or len(text) < 3 or text[-1] != closing:
        return None
    # An apostrophe inside a word closes nothing.
    early = rf"(?<![a-zA-Z]){closing}|{closing}(?![a-z])" if closing in "'’" else closing
    return None if re.search(early, text[1:-1]) else text[1:-1]


def has_clause(text: str) -> bool:
    """Whether the text goes on to a second clause, a condition or a negation."""
    return bool(_CLAUSE.search(text))


def clauses(text: str) -> list[str]:
    return [part for part in _CLAUSE.split(text) if any(map(str.isalnum, part))]


def is_request(text: str) -> bool:
    """Whether the text reads as a question or an order."""
    return bool(_ASKS.search(text))


def is_bare_value(text: str) -> bool:
    """Whether a message reads as a name and nothing else, as an answer to "Which city?" does."""
    short = len(text.split()) <= 4 and len(re.findall(f"[{HAN}]", text)) <= 6
    return short and not (has_clause(text) or is_request(text) or _TALKS.search(text))


def without_stop(text: str) -> str:
    return text.strip().rstrip(".!。！").strip()


def cancels(text: str) -> bool:
    return bool(_CANCELS.fullmatch(without_stop(text)))


def agrees(text: str) -> bool:
    return bool(_AGREES.fullmatch(without_stop(text)))


def belongs_to_number(word: str, number: str, *, touches: bool) -> bool:
    """Whether a token beside a number's first or last one may be part of it, as in `$20` or `2 million`."""
    if word in _DIGITS_ZH:  # The 三 of 张三20元 is no part of the sum, and that of 张三十元 may be.
        return touches and not number.isdigit()
    return bool(_NUMERAL.fullmatch(word)) or (touches and not re.match(f"[{HAN}]", word))


def read_number(text: str) -> int | float | None:
    """Read `1,200.5`, `1e-07`, `three` or `十五`. What could be misread, such as `1,5` or `007`, is no number."""
    if any(unicodedata.category(char) == "No" for char in text):  # Folding would make 10⁶ into 106.
        return None
    text = folded(text.strip())
    if len(text) > 100 or not _NUMBER.fullmatch(text):
        return _NUMBER_WORDS.get(text)
    text = text.replace(",", "")
    if "e" in text:  # A float would make 1e999 infinite, and 1e-999 zero.
        return float(text) if Decimal(str(float(text))) == Decimal(text) else None
    if "." not in text:
        return int(text)
    return float(text) if len(re.sub(r"\D", "", text).strip("0")) <= _FLOAT_DIGITS else None

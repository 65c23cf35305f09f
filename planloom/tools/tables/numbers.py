"""Read one cell as a number: its sign, its separators, and the currency or percent sign beside it."""

import re
import unicodedata
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

_ASCII = str.maketrans(
    "０１２３４５６７８９．，％（）－−–\xa0\u202f\u2009’٠١٢٣٤٥٦٧٨٩٫٬", "0123456789.,%()---   '0123456789.,"
)
_PLAIN = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")
_PARTS = re.compile(
    r"(?P<opening>[-+(]?) *(?P<before>[^0-9()+-]*?) *(?P<sign>[-+(]?) *"
    r"(?P<digits>(?:(?<!\w)[.,])?[0-9](?:[0-9.,' ]*[0-9])?(?:[eE][-+]?[0-9]{1,3})?|-$|-(?= ))"
    r"(?:(?P<mark>[.,])--?|:-)?"  # A whole amount may end in a dash: 1.200,-
    r"(?P<closing>[-)]?) *(?P<after>[^0-9()]*?)(?P<end>\)?)"
)
_SIGNS = {"": "", "+": "", "-": "-", "()": "-"}
_DIGITS = {
    mark: re.compile(
        rf"([0-9]*|[1-9][0-9]{{0,2}}(?:[{group} '][0-9]{{3}})+"
        rf"|[1-9][0-9]?(?:,[0-9]{{2}})+,[0-9]{{3}})"  # Indian grouping: 12,34,567
        rf"(?:[{mark}]([0-9]+))?([eE][-+]?[0-9]{{1,2}})?"
    )
    for mark, group in (".,", ",.")
}
# Common spellings that price-parser lacks.
_MORE_CURRENCIES = {"元", "R", "S/", "บาท", "din", "ر.س", "د.إ"}
_MAX_LENGTH = 80


class Parts(NamedTuple):
    """A cell that holds one number, with any words or symbols on either side."""

    sign: str
    before: str
    digits: str
    after: str

    @property
    def unit(self) -> str:
        return f"{self.before} {self.after}".strip()


@lru_cache(maxsize=1024)
def split_number(text: str) -> Parts | None:
    """Take a cell apart, or return None if it does not hold exactly one number."""
    found = _PARTS.fullmatch(text.strip().translate(_ASCII)) if len(text) <= _MAX_LENGTH else None
    if not found:
        return None
    sign = _SIGNS.get("".join(found.group("opening", "sign", "closing", "end")))
    parts = Parts(sign or "", *found.group("before", "digits", "after"))
    if parts.digits == "-":  # Accountants write zero as "$ -".
        return parts._replace(digits="0") if is_currency(parts.unit) else None
    if found["mark"]:
        parts = parts._replace(digits=f"{parts.digits}{found['mark']}00")
    return None if sign is None else parts


def read_number(text: str, mark: str) -> str | None:
    """Rewrite a number whose decimal mark is `mark` in plain form, or return None if it is not one."""
    if _PLAIN.fullmatch(text) and (mark == "." or "." not in text):
        return text
    parts = split_number(text)
    found = parts and _DIGITS[mark].fullmatch(parts.digits)
    if not parts or not found or (mark == "," and "," in found[1]):
        return None
    whole, fraction, exponent = found.groups("")
    number = parts.sign + (re.sub(r"\D", "", whole) or "0") + (fraction and f".{fraction}") + exponent
    if parts.unit == "%":
        return f"{Decimal(number).scaleb(-2):f}"
    # "12 usd" is an amount, but "Top 10" is not one of Tonga's.
    before = not parts.before or is_currency(parts.before)
    after = not parts.after or is_currency(parts.after) or is_currency(parts.after.upper())
    return number if before and after else None


@lru_cache(maxsize=1024)
def is_currency(word: str) -> bool:
    """Tell whether `word` names a currency, by Unicode's signs or by price-parser's abbreviations."""
    letters = "".join(character for character in word if unicodedata.category(character) != "Sc")
    if letters != word:
        # Letters before a sign name a country (HK$). A lone one may be a multiplier (5 k€, 2 M$).
        return len(word) == len(letters) + 1 and bool(re.fullmatch(r"(?![kKM]$)[A-Z]{0,3}", letters.strip()))
    word = word.rstrip(".")
    if word in _MORE_CURRENCIES:
        return True
    if not 0 < len(word) <= 3 and word.lower() not in ("euro", "euros"):
        return False
    if len(word) == 1 and word.isascii():
        return False
    from price_parser import Price

    spellings = {word, word.lower(), f"{word}."}
    return any(Price.fromstring(f"1 {name}").currency in (name, name.rstrip("s")) for name in spellings)

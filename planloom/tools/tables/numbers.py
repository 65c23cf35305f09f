"""Read one cell as a number: its sign, its separators, and the currency or percent sign beside it."""

import re
import unicodedata
from decimal import Decimal
from functools import lru_cache

_ASCII = str.maketrans("．，％（）－−–\xa0\u202f\u2009’٫٬", ".,%()---   '.,")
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
        rf"(?:[{mark}]([0-9]+))?([eE](?:[-+][0-2]?|-3)?[0-9]{{1,2}})?"
    )
    for mark, group in (".,", ",.")
}
# Common spellings that price-parser lacks.
_MORE_CURRENCIES = {"元", "R", "S/", "บาท", "din", "ر.س", "د.إ"}
_MAX_LENGTH = 80


@lru_cache(maxsize=1024)
def _split(text: str) -> tuple[str, str, str, str] | None:
    """Take a cell that holds one number apart: its sign, any word before, its digits and any word after."""
    text = re.sub(r"[^\D0-9]", lambda digit: str(int(digit[0])), text.strip().translate(_ASCII))
    if len(text) > _MAX_LENGTH or not (found := _PARTS.fullmatch(text)):
        return None
    sign = _SIGNS.get("".join(found.group("opening", "sign", "closing", "end")))
    before, digits, after = found.group("before", "digits", "after")
    if digits == "-":  # Accountants write zero as "$ -".
        return ("", before, "0", after) if _is_currency(before + after) else None
    cents = f"{found['mark']}00" if found["mark"] else ""
    return None if sign is None else (sign, before, digits + cents, after)


def unit_of(text: str) -> str:
    """Return the currency or percent sign beside a number."""
    _, before, _, after = _split(text) or ("", "", "", "")
    return f"{before} {after}".strip()


def read_number(text: str, mark: str) -> str | None:
    """Rewrite a number whose decimal mark is `mark` in plain form, or return None if it is not one."""
    if _PLAIN.fullmatch(text) and (mark == "." or "." not in text):
        return text
    sign, before, digits, after = _split(text) or ("", "", "", "")
    if not digits or not (found := _DIGITS[mark].fullmatch(digits)) or (mark == "," and "," in found[1]):
        return None
    whole, fraction, exponent = found.groups("")
    number = sign + (re.sub(r"\D", "", whole) or "0") + (fraction and f".{fraction}") + exponent
    if before + after == "%":
        return f"{Decimal(number).scaleb(-2):f}"
    # "12 usd" is an amount, but "Top 10" is not one of Tonga's.
    is_amount = not after or _is_currency(after) or _is_currency(after.upper())
    return number if is_amount and (not before or _is_currency(before)) else None


@lru_cache(maxsize=1024)
def _is_currency(word: str) -> bool:
    """Tell whether `word` names a currency, by Unicode's signs or by price-parser's abbreviations."""
    letters = "".join(character for character in word if unicodedata.category(character) != "Sc")
    if letters != word:
        # Letters before a sign name a country (HK$). A lone one may be a multiplier (5 k€, 2 M$).
        return len(word) == len(letters) + 1 and bool(re.fullmatch(r"(?![kKM]$)[A-Z]{0,3}", letters.strip()))
    word = word.rstrip(".")
    if word in _MORE_CURRENCIES:
        return True
    if not (1 if word.isascii() else 0) < len(word) <= 3 and word.lower() not in ("euro", "euros"):
        return False
    from price_parser import Price

    spellings = {word, word.lower(), f"{word}."}
    return any(Price.fromstring(f"1 {name}").currency in (name, name.rstrip("s")) for name in spellings)

"""Name the encoding of a table that is not Unicode, when one reading is clearly better than the rest."""

import re
from contextlib import suppress

# The rest are tried only so that a file in one of them is not mistaken for one of the first three.
_CODECS = "cp1252 gbk cp932 cp850 cp852 cp866 cp1250 cp1251 cp1253 cp1254 cp1257 mac_roman big5 euc_kr euc_jp"
# On charset-normalizer's scales of 0 to 1: the most chaos in a likely reading, and the lead that is sure.
_MAX_CHAOS, _LEAD = 0.28, 0.11
_LEAST_CHARACTERS = 5
# How many more everyday characters a file must have as Chinese than as Japanese or Korean.
_EVERYDAY_LEAD = 3
# What a wrong encoding makes of Western text. These show even in one word, whose language nobody can tell.
_GARBLED = re.compile(
    r"""[^\w\s!-~’‘“”„«»–—…•€£¥°§©®™±×¡¿·、-ヿ！-｠]  # a rare symbol
    | [A-Za-z](?:[^\w -~’–—…]|[¹²³¼½¾ˆˇ])[A-Za-z] | [a-z][·°¡¿] | [©®][a-z]  # a symbol inside a word
    | [a-z][À-ÞŒŠŸŽĆČŘŰ] | [à-ÿ][A-Z] | [A-Z]{2}[à-ÿ] | [À-Þ][A-Z][a-z] | [A-Z][À-ÞŘ][a-z]  # muddled case
    | [¡-ÿ]{3} | (?:\b|\d)[À-ӿ]\d | [^aeiouäöü]ß | [a-z]þ | [ìù][a-z]  # a letter out of place
    | [a-z][^\W\0-ſ] | [^\W\0-ſ][a-z] | [A-Z][Ͱ-ӿ] | [Ͱ-ӿ][A-Z]  # two scripts in a word
    | [ŕĺĹƒ] | ń[aeiou] | ă[oe] | [aeiou]ė | ē[aou] | ķ[^eiēī] | \wį\w  # à å ñ ã ë ç í á, read as Eastern
    | [b-df-hj-km-np-qs-tv-x][čřć](?![aeiouyrlà-ſ]|n[à-ſ])  # è ø æ, likewise
    | (?<![aeiouyAEIOUYà-ſ])(?:ń|ň(?![aeiouà-ſ])) | [nr]šo(?!v)  # ä å ç, likewise""",
    re.VERBOSE,
)


def detect_encoding(data: bytes) -> str | None:
    """Return cp1252, GBK or Shift-JIS, or None for Unicode and for a file that leaves any doubt."""
    if b"\0" in data or data.decode(errors="ignore").encode() == data:
        return None
    cells = [cell for cell in dict.fromkeys(re.split(rb'[,;\t\r\n"]', data)) if not cell.isascii()]
    sample = b" ".join(cells[:: 1 + len(cells) // 2_000]) + b" "
    readings = {}
    for codec in _CODECS.split():
        with suppress(UnicodeDecodeError):
            readings[codec] = sample.decode(codec)
    flaws = {text: len(_GARBLED.findall(text)) for text in readings.values()}
    best = [text for text in flaws if flaws[text] == min(flaws.values())]
    if best == [readings.get("cp1252")]:
        return "cp1252" if flaws[best[0]] <= len(cells) // 10 else None
    from charset_normalizer import from_bytes
    from charset_normalizer.utils import is_cjk_uncommon

    # A few characters make sense in several of these encodings, and EUC-JP has its kana where GBK does.
    pairs = {*re.findall(rb"[\x81-\xfe].", sample)}
    if len(pairs) < _LEAST_CHARACTERS or re.search("[ぁ-ヿ]{2}", readings.get("euc_jp", "")):
        return None
    if not re.search(r"[^\0-\x7f｡-ﾟ]", readings.get("cp932", "")):  # Any high byte passes for a narrow kana.
        best = [text for text in best if text != readings.get("cp932")]
    # Any EUC text is valid GBK, so only the choice of characters tells them apart.
    everyday = {codec: sum(not is_cjk_uncommon(c) for c in set(text)) for codec, text in readings.items()}
    rivals = everyday.keys() & {"euc_jp", "euc_kr"}
    if any(everyday.get("gbk", 0) < everyday[codec] + _EVERYDAY_LEAD for codec in rivals):
        best = [text for text in best if text != readings.get("gbk")]
    # GBK has its common characters in rows B0 to D7. Korean and Japanese seldom reach D0, nor Cyrillic B0.
    rows = [a >> 4 if 0xAF < a < 0xD8 and b > 0xA0 else 0 for a, b in pairs if a not in (0xA1, 0xA3)]
    if readings.get("gbk") in best and 0xB in rows and rows.count(0xD) > max(1, 2 * rows.count(0)):
        return "gbk"
    # The library does not score the language of a short text.
    matches = list(
        from_bytes(sample * (1 + 200 // len(sample)), cp_isolation=[*readings], threshold=_MAX_CHAOS)
    )
    for codec in ("gbk", "cp932"):
        if matches and codec in (first := matches[0]).could_be_from_charset and readings[codec] in best:
            leads = (max(m.chaos - first.chaos, first.coherence - m.coherence) for m in matches[1:])
            return codec if min(leads, default=1) >= _LEAD else None
    return None

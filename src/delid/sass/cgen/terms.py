"""Terms of a sum that stay in the text even when they are 0, so that the rounds of an unrolled loop look alike."""

import re

_OPEN, BEFORE_NUMBER, AFTER_NUMBER = "\x01", "\x02", "\x03"
_TERM = re.compile(f"{_OPEN}(.*?){BEFORE_NUMBER}(.*?){AFTER_NUMBER}")
_LEADING_ZERO = re.compile(rf"\[0(?={_OPEN})")


def kept_term(number: int, times: str = "") -> str:
    return f"{_OPEN}{times}{BEFORE_NUMBER}{number}{AFTER_NUMBER}"


def tidied(text: str) -> str:
    """With those terms as one would write them. A sum of counters may stand in a number's place."""
    if _OPEN not in text:
        return text
    text = _TERM.sub(lambda found: _written(found[1], found[2]), _LEADING_ZERO.sub("[\0", text))
    return text.replace("\0 + ", "").replace("\0 - ", "-").replace("\0", "0")


def _written(times: str, amount: str) -> str:
    if amount == "0":
        return ""
    is_sum = bool(re.search(r" [-+] ", amount))
    if is_sum and times:
        return f" + {times} * ({amount})"
    sign, amount = ("-", amount[1:]) if amount.startswith("-") else ("+", amount)
    return f" {sign} {f'{times} * {amount}' if times and amount != '1' else times or amount}"

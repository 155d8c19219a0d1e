"""Reads an answer that a model wrote as it would in prose. Shown the syntax error, a small model writes it again."""

import re

_ANSWER = re.compile(r"final_answer\(([^\n]{1,200})\)")
_MONEY = re.compile(r"[$€£¥₹](\d{1,3}(?:,\d{3})++(?!\d)|\d++)")
_SUM = re.compile(r"[\d.+*/() -]++")
_WITH_UNIT = re.compile(r"-?\d++(?:,\d{3})*+(?:\.\d++)?(?: ?%|(?: [a-z]{2,}+){1,3})")


def with_plain_answer(code: str) -> str:
    """`final_answer($1,200)` gives 1200, and `final_answer(3 hours)` a string. Any other block stays as it is."""
    if not (answer := _ANSWER.fullmatch(code)):
        return code
    if _WITH_UNIT.fullmatch(answer[1]) and not re.search(r"\b(?:and|or|if|in|is)\b", answer[1]):
        return f'final_answer("{answer[1]}")'
    amount = _MONEY.sub(lambda money: money[1].replace(",", ""), answer[1])
    return f"final_answer({amount})" if _SUM.fullmatch(amount) else code

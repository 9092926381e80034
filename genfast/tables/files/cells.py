"""How numbers and text are spelled in the cells of a CSV file."""

import re

SEPARATORS = ",;\t|"

# A spreadsheet runs text that starts so as a formula, unless an apostrophe comes first. Text that
# is all blanks gets one too, or it would be read as an empty cell.
_ESCAPED = r"(?=[\s']*[=+\-@＝＋－＠]|(?:[\s']*')?[\t\r]|'*\s+\Z)"
_BLANK_TEXT = re.compile(r"'[\s']*")
# A reader may split a cell at any separator or line break, and trim blanks or a byte order mark.
_NEEDS_QUOTES = re.compile(rf'[{SEPARATORS}"\ufeff]|[^\S ]|^ | $')

# Signed digits with a currency or units, as in -$0.50, -12%, -1h 30m or -PT5M, can neither call
# a function nor name a cell, so they need no apostrophe.
_CURRENCY = "[$¢-¥₠-⃀]"
_PREFIX = rf"{_CURRENCY}\s?|[A-Z]{{1,3}}\$(?: |(?=\d+[.,]\d))|[A-Z]{{3}} |PT?(?=[\dA-Z.]+[A-Z]\Z)"
_DIGITS = r"[.,]?\d[\d.,:'’ \xa0\u202f]*"
_UNIT = rf"[eE][+-]|days? \+|[^\W\d_]+(?:,? )?|[%‰]|{_CURRENCY}"
_AMOUNT = re.compile(rf"[+-](?:{_PREFIX})?(?=[.,]?\d)(?:{_DIGITS}(?:{_UNIT}))*(?:{_DIGITS})?")


def numeral(marks: str) -> str:
    """The pattern of a plain number with one of these decimal marks."""
    return rf"^[+−-]?([0-9]+([{marks}][0-9]*)?|[{marks}][0-9]+)([eE][+−-]?[0-9]+)?$"


def as_text(cell: str) -> str:
    """The text that a cell stands for, without blanks around it or a protecting apostrophe."""
    return re.sub(f"^'{_ESCAPED}", "", cell if _BLANK_TEXT.fullmatch(cell) else cell.strip())


def as_cell(text: str) -> str:
    """The csv module quotes a carriage return only if lines end with one, so this does it."""
    if not _AMOUNT.fullmatch(text):
        text = re.sub(f"^{_ESCAPED}", "'", text)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text

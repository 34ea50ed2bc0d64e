"""Which spelling and label a group of codes is shown by."""

from collections import Counter
from collections.abc import Iterable, Sequence


def told_apart(labels: Sequence[tuple[str, bool]], codes: Sequence[str], as_written: bool) -> list[str]:
    """Labels begun with a capital, and with the code added where several codes share one.

    With `as_written` this is done to titles alone: an event table's labels and codes are its owner's.
    """
    texts = [label or code for (label, _), code in zip(labels, codes, strict=True)]
    ours = [not as_written or bool(label and not from_rows) for label, from_rows in labels]
    shown = [
        text[0].upper() + text[1:] if tidy and text.split()[0].islower() else text
        for text, tidy in zip(texts, ours, strict=True)
    ]
    uses = Counter(shown)
    return [
        f"{text} ({code})" if tidy and uses[text] > 1 and text.casefold() != code.casefold() else text
        for text, code, tidy in zip(shown, codes, ours, strict=True)
    ]


def most_used(uses: Iterable[tuple[str, int]]) -> str:
    totals: dict[str, int] = {}
    for text, count in uses:
        totals[text] = totals.get(text, 0) + count
    if len(totals) == 1:
        return text
    return min(totals, key=lambda text: (-totals[text], text), default="")

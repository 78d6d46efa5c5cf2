"""Finds a marker, such as `</think>`, in text that comes in pieces."""


def split_at(text: str, marker: str, last: bool) -> tuple[str, str, bool]:
    """Returns what surely comes before the marker, the rest, and whether the marker was met.

    The marker, and the white space before it, are in neither. Until it is met, the rest is what may
    yet turn out to be those; with the `last` piece there is none.
    """
    before, found, after = text.partition(marker)
    if found:
        return before.rstrip(), after, True
    if last:
        return text, "", False
    begun = next((n for n in range(len(marker) - 1, 0, -1) if text.endswith(marker[:n])), 0)
    sure = text[: len(text) - begun].rstrip()
    return sure, text[len(sure) :], False

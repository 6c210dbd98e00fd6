"""Match names that differ only in case, Unicode form, or spaces in place of underscores."""

import unicodedata
from collections.abc import Collection


def normalize_name(name: str) -> str:
    """Return the canonical form that all spelling variants of `name` share."""
    return unicodedata.normalize('NFC', name).casefold().replace(' ', '_')


def resolve_name(name: str, candidates: Collection[str]) -> str | None:
    """Return the candidate that equals `name`, exactly or else after `normalize_name`.

    Return None if there is no exact match, and no or several normalized matches.
    """
    if name in candidates:
        return name
    normalized_name = normalize_name(name)
    matches = [
        candidate for candidate in candidates if normalize_name(candidate) == normalized_name
    ]
    return matches[0] if len(matches) == 1 else None

"""Turning the bytes of a user's file into text."""


def decode(content: bytes) -> str:
    """Decode by the byte-order mark, or else as UTF-8, or else as Windows-1252."""
    from bs4.dammit import UnicodeDammit  # Only commands that read a file pay for the import.

    if not content:  # The library would warn of it.
        return ""
    return UnicodeDammit(content, user_encodings=["utf-8", "cp1252"]).unicode_markup or ""

"""The size of JSON in values, known without parsing it. Each takes tens of bytes once it is parsed."""

_SEPARATORS = (b",", b"[", b"{")


def has_more_values(text: bytes, most: int) -> bool:
    if len(text) <= most or sum(map(text.count, _SEPARATORS)) <= most:
        return False
    unescaped = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    if unescaped.count(b'"') // 2 > most:
        return True
    outside_strings = b"".join(unescaped.split(b'"')[::2])
    return sum(map(outside_strings.count, _SEPARATORS)) > most

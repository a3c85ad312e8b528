"""For tests that edit the saved state."""

import re

PRIME, WORD = 16777619, 2**32


def checksum(data: bytes, start: int = 2166136261) -> int:
    """FNV-1a."""
    for byte in data:
        start = (start ^ byte) * PRIME % WORD
    return start


def resealed(state: str) -> str:
    """With a right checksum on each object, so that an edit is not taken for damage."""

    def seal(line: re.Match[str]) -> str:
        return f'{line[1]},"sum":"{checksum(line[1].encode()):08x}"}}'

    return re.sub(r'^(\{.*?)(, ?"sum": ?"[0-9a-f]{8}")?\}$', seal, state, flags=re.MULTILINE)


def padded_line(start: bytes, power: int) -> bytes:
    """A sealed line with 2**power spaces, which may be too many to sum one by one."""
    # Each 64 spaces restore the sum's low six bits, so all such runs multiply and add alike.
    before, factor = checksum(start), pow(PRIME, 64, WORD)
    term = checksum(b" " * 64, before) - factor * before
    for _ in range(power - 6):
        factor, term = factor * factor % WORD, (factor + 1) * term % WORD
    return bytes(start + b" " * 2**power + b',"sum":"%08x"}\n' % ((factor * before + term) % WORD))

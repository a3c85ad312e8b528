"""For tests that edit the saved state."""

import re


def unsealed(state: str) -> str:
    """Without its lines' checksums, so that an edit is not taken for damage."""
    return re.sub(r',"sum":"[0-9a-f]{8}"}$', "}", state, flags=re.MULTILINE)

"""Proofs checked as RFC 9162 says (2.1.3.2 and 2.1.4.2), sharing no code with allotd."""

from hashlib import sha256


def inclusion_holds(line, index, size, root, proof):
    reached = _climb(index, size - 1, sha256(b"\0" + line).digest(), proof)
    return reached is not None and reached[1] == root


def consistency_holds(old, old_root, size, root, proof):
    start, *path = [old_root, *proof] if old & (old - 1) == 0 else proof
    node, last = old - 1, size - 1
    while node & 1:
        node, last = node >> 1, last >> 1
    return _climb(node, last, start, path) == (old_root, root)


def _climb(node, last, start, path):
    """The root of the tree that ends at `node`, and of the whole tree."""
    part = whole = start
    for sibling in path:
        if last == 0:
            return None
        if node & 1 or node == last:
            part, whole = (sha256(b"\1" + sibling + each).digest() for each in (part, whole))
            while node and not node & 1:
                node, last = node >> 1, last >> 1
        else:
            whole = sha256(b"\1" + whole + sibling).digest()
        node, last = node >> 1, last >> 1
    return (part, whole) if last == 0 else None

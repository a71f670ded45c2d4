import random
from collections import Counter

import pytest

import fuzzing
from cicbench import CicbenchError

PIECES = [
    *(bytes([sign]) for sign in b"\0\r\n\t \"',;|[]{}/#=.-09\xff"),
    "²\u2028".encode(),
    b"9" * 5000,
]


def mutated(data, draw):
    for _ in range(draw.randint(1, 4)):
        start, other = (draw.randrange(len(data) + 1) for _ in range(2))
        piece = draw.choice([b"", draw.choice(PIECES), data[other : other + 12]])
        data = data[:start] + piece + data[start + draw.randint(0, 3) :]
    return data


@pytest.mark.parametrize("target", fuzzing.samples())
def test_only_our_own_error_comes_out(target, tmp_path):
    draw, sample, outcomes = random.Random(0), fuzzing.samples()[target], Counter()
    for _ in range(400):
        try:
            target(mutated(sample, draw), tmp_path)
            outcomes["read"] += 1
        except CicbenchError:
            outcomes["refused"] += 1
    assert outcomes.keys() == {"read", "refused"}

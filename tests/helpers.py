import subprocess
import sys
from pathlib import Path

HYBNB = str(Path(sys.executable).with_name("hybnb"))


def dna(rng, length, letters="ACGT"):
    """A random sequence; `length` is a number or a (low, high) range."""
    return "".join(rng.choice(list(letters), rng.integers(*length) if isinstance(length, tuple) else length))


def mutated(rng, sequence, rate, gap_rate=0.0):
    """A copy with substitutions, insertions and deletions."""
    pieces = []
    for base in sequence:
        draw = rng.random()
        if draw < gap_rate:
            pieces.append(base + dna(rng, (1, 5)) if rng.random() < 0.5 else "")
        else:
            pieces.append(dna(rng, 1) if draw < gap_rate + rate else base)
    return "".join(pieces) or sequence


def other_strand(sequence):
    return sequence.translate(str.maketrans("ACGT", "TGCA"))[::-1]


def hybnb(*arguments, **settings):
    return subprocess.run([HYBNB, *map(str, arguments)], capture_output=True, text=True, check=False, **settings)

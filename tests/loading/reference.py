"""The loader's orders in plain Python, one number at a time. It imports nothing of tfpp.

Stored positions rely on these orders, so a change that makes tfpp differ from them is a fault.
"""

import itertools
from fractions import Fraction

GOLDEN = 0x9E3779B97F4A7C15


def splitmix64(state):
    """Returns the next output of the SplitMix64 generator in that state."""
    bits = (state + GOLDEN) % 2**64
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB % 2**64
    return bits ^ (bits >> 31)


def mix(*numbers):
    bits = 0
    for number in numbers:
        bits = splitmix64(bits ^ (number % 2**64))
    return bits


def shuffled(items, *seed):
    key, items = mix(*seed), list(items)
    return [items[i] for i in sorted(range(len(items)), key=lambda i: mix(key, i))]


def large_permutation_at(index, count, *seed):
    """Six Feistel rounds on the two halves of a number, repeated until it is below `count`."""
    key, base = mix(*seed), 1
    while base * base < count:
        base *= 2
    while True:
        left, right = divmod(index, base)
        for round_ in range(6):
            left, right = right, left ^ (mix(key, round_, right) % base)
        index = left * base + right
        if index < count:
            return index


def source_of(row, weights):
    fraction = Fraction((row + 1) * GOLDEN % 2**64, 2**64)
    ends = list(itertools.accumulate(map(Fraction, weights)))
    return next(source for source, end in enumerate(ends) if fraction * ends[-1] < end)


def mixture(sizes, stages, rows):
    """Returns the source of each row, for sources of those sizes and (first row, weights) stages.

    A source leaves when a row asks for it and it has nothing left. The row then asks again.
    """
    left, has_left_mixture, sources = list(sizes), [False] * len(sizes), []
    while len(sources) < rows:
        weights = [weights for first, weights in stages if first <= len(sources)][-1]
        weights = [0 if gone else weight for weight, gone in zip(weights, has_left_mixture)]
        if not any(weights):
            break
        source = source_of(len(sources), weights)
        if left[source]:
            left[source] -= 1
            sources.append(source)
        else:
            has_left_mixture[source] = True
    return sources


def tracks(runs, count):
    """Deals runs of blocks to tracks. A track ends with the run that reaches an even division."""
    total = sum(map(len, runs))
    divisions = [total * n // count for n in range(1, count + 1)]
    dealt, done = [[]], 0
    for run in runs:
        dealt[-1] += run
        done += len(run)
        if divisions and divisions[0] <= done:
            divisions = [division for division in divisions if division > done]
            dealt.append([])
    return dealt[:-1]


def blocks_read_by(moment, dealt):
    """Returns the set of blocks that some tracks have passed at a moment of the epoch."""
    total, blocks = sum(map(len, dealt)), set()
    for number, track in enumerate(dealt):
        head_start = total * number // len(dealt)
        blocks.update(track[: (len(track) * moment + head_start) // total])
    return blocks

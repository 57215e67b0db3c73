"""Python 3 has the same generator, but draws whole numbers from it in another way."""

from __future__ import annotations

import math
import random
from types import MethodType
from typing import Any

from pycaffe_lite.legacy.python2 import order
from pycaffe_lite.legacy.python2.arrays import whole

FLOAT_BITS = 53


def _below(generator: random.Random, count: int) -> int:
    if count < 2**FLOAT_BITS:
        return int(generator.random() * count)
    bits = int(1.00001 + math.log2(count - 1))
    while (drawn := generator.getrandbits(bits)) >= count:
        pass
    return drawn


class Random(random.Random):
    def seed(self, a: Any = None, version: int = 2) -> None:
        is_taken_as_it_is = a is None or isinstance(a, int)
        random.Random.seed(self, a if is_taken_as_it_is else order.hash_of(a) % order.WORD)

    def randrange(self, start: Any, stop: Any = None, step: Any = 1) -> int:
        choices = range(*whole((0, start) if stop is None else (start, stop, step)))
        if not choices:
            raise ValueError("empty range for randrange()")
        return choices[_below(self, (choices[-1] - choices[0]) // choices.step + 1)]

    def randint(self, a: Any, b: Any) -> int:
        return Random.randrange(self, a, int(b) + 1 if b % 1 == 0 else b)

    def choice(self, seq: Any) -> Any:
        return seq[_below(self, len(seq))]

    def shuffle(self, x: Any, random: Any = None) -> None:
        for last in reversed(range(1, len(x))):
            other = int((random or self.random)() * (last + 1))
            x[last], x[other] = x[other], x[last]

    def sample(self, population: Any, k: int) -> list[Any]:  # type: ignore[override]
        count = len(population)
        if not 0 <= k <= count:
            raise ValueError("sample larger than population")
        is_unindexed = isinstance(population, (dict, set, frozenset))
        pool = list(order.iterated(population)) if is_unindexed else population
        # Python 2 kept either the items left or the indices taken, whichever took less memory.
        room = 21 + (4 ** math.ceil(math.log(3 * k, 4)) if k > 5 else 0)
        if count > room and not hasattr(population, "keys"):
            taken: dict[int, None] = {}
            while len(taken) < k:
                taken[_below(self, count)] = None
            return [pool[index] for index in taken]
        left = list(pool)
        result = []
        for _ in range(k):
            index = _below(self, len(left))
            result.append(left[index])
            left[index] = left[-1]
            left.pop()
        return result


_shared: Any = random.random.__self__  # type: ignore[attr-defined]
NAMES: dict[str, Any] = {"Random": Random} | {
    name: MethodType(getattr(Random, name), _shared)
    for name in ("seed", "randrange", "randint", "choice", "shuffle", "sample")
}

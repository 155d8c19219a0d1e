"""Records randomness in the replay log: all of a block's random bytes come from one recorded seed."""

from __future__ import annotations

import os
from collections import Counter
from typing import Any

from .recorder import Recorder


class Entropy:
    """Replaces `os.urandom`, which also seeds `uuid`, `secrets` and numpy, and seeds `random` from it."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._real = os.urandom
        self._seed = ""
        self._draws: Counter[int] = Counter()
        os.urandom = self.draw
        import random  # at once, so that every checkpoint has its state

        self._adjust_random(random)

    def begin(self) -> None:
        self._seed = ""
        self._draws.clear()

    def draw(self, size: int, /) -> bytes:
        if not self._recorder.active or type(size) is not int or size < 0:
            return self._real(size)
        from hashlib import shake_256

        self._seed = self._seed or self._recorder.read("seed", lambda: self._real(32).hex())
        # Counted for each size, so that a library's draw seldom shifts the model's.
        self._draws[size] += 1
        return shake_256(f"{self._seed} {size} {self._draws[size]}".encode()).digest(size)

    def _adjust_random(self, random: Any) -> None:
        real_seed = random.Random.seed

        def seed(generator: Any, a: Any = None, version: int = 2) -> None:
            real_seed(generator, int.from_bytes(self.draw(40), "big") if a is None else a, version)

        random._urandom, random.Random.seed = self.draw, seed
        random.seed = random._inst.seed
        random.seed()

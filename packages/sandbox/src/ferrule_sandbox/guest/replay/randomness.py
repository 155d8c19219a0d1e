"""Records randomness in the replay log: all of a block's random bytes come from one recorded seed."""

from __future__ import annotations

import os
from collections import Counter
from typing import Any

from ..import_hooks import when_imported
from .recorder import Recorder

_FIRST_SEED = "seed of random"


class Entropy:
    """Replaces `os.urandom`, which also seeds `uuid`, `secrets` and numpy, and seeds `random` and `tempfile`."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._real = os.urandom
        self._seed = ""
        self._draws: Counter[int] = Counter()
        self._tempfile: Any = None
        os.urandom = self.draw
        if (recorder.finished or recorder.recall("seed")) and not recorder.recall(_FIRST_SEED):
            when_imported("random", self._adjust_random)  # as the logs of run store 1 expect
            return
        import random  # at once, so that every checkpoint has its state

        first = self._real(32).hex()
        self._adjust_random(random, recorder.read(_FIRST_SEED, lambda: first) if recorder.active else first)
        when_imported("tempfile", self._adjust_tempfile)

    def begin(self) -> None:
        self._seed = ""
        self._draws.clear()
        if self._tempfile:
            self._tempfile._name_sequence = None

    def draw(self, size: int, /) -> bytes:
        if not self._recorder.active or type(size) is not int or size < 0:
            return self._real(size)
        from hashlib import shake_256

        # Counted for each size, so that a library's draw seldom shifts the model's.
        self._draws[size] += 1
        return shake_256(f"{self._seed_of_block()} {size} {self._draws[size]}".encode()).digest(size)

    def _seed_of_block(self) -> str:
        self._seed = self._seed or self._recorder.read("seed", lambda: self._real(32).hex())
        return self._seed

    def _adjust_tempfile(self, tempfile: Any) -> None:
        """Its generator is in no checkpoint, so each block has one of its own."""
        self._tempfile, generator = tempfile, tempfile._Random
        tempfile._Random = lambda: generator(self._seed_of_block() if self._recorder.active else None)

    def _adjust_random(self, random: Any, first_seed: str | None = None) -> None:
        real_seed = random.Random.seed

        def seed(generator: Any, a: Any = None, version: int = 2) -> None:
            real_seed(generator, int.from_bytes(self.draw(40), "big") if a is None else a, version)

        random._urandom, random.Random.seed = self.draw, seed
        random.seed = random._inst.seed
        random.seed(first_seed)

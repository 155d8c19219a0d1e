"""What a run spends, and limits on it."""

from dataclasses import dataclass, field
from typing import Any

from ferrule._util.checks import require_positive

__all__ = ["Budget", "Timing", "TokenUsage"]


@dataclass
class TokenUsage:
    """The tokens and cost of one or more model requests.

    `input_tokens` includes `cached_tokens`. `cost` is in US dollars, or None where it is unknown.
    """

    input_tokens: int
    output_tokens: int
    cached_tokens: int = field(default=0, kw_only=True)
    cost: float | None = field(default=None, kw_only=True)

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "TokenUsage") -> "TokenUsage":
        return TokenUsage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            cached_tokens=self.cached_tokens + other.cached_tokens,
            cost=self.cost if other.cost is None else (self.cost or 0.0) + other.cost,
        )

    def dict(self) -> dict[str, Any]:
        known = {"cached_tokens": self.cached_tokens} if self.cached_tokens else {}
        priced = {} if self.cost is None else {"cost": self.cost}
        counts = {"input_tokens": self.input_tokens, "output_tokens": self.output_tokens}
        return {**counts, "total_tokens": self.total_tokens, **known, **priced}

    @classmethod
    def from_dict(cls, data: Any) -> "TokenUsage":
        return cls(**{key: value for key, value in data.items() if key != "total_tokens"})


@dataclass
class Timing:
    """Wall-clock times, in seconds since the epoch."""

    start_time: float
    end_time: float | None = None

    @property
    def duration(self) -> float | None:
        """Seconds, once the work has ended."""
        if self.end_time is None:
            return None
        return self.end_time - self.start_time

    def dict(self) -> dict[str, Any]:
        return {"start_time": self.start_time, "end_time": self.end_time, "duration": self.duration}


@dataclass(frozen=True)
class Budget:
    """Limits on a run and its sub-agents together. `cost` is in US dollars; `seconds` leaves out time spent paused."""

    tokens: int | None = None
    cost: float | None = None
    seconds: float | None = None

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            if limit is not None:
                require_positive(f"Budget {name}", limit)

    def __and__(self, other: "Budget") -> "Budget":
        """The stricter of each pair of limits."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Budget(*(min((limit for limit in pair if limit is not None), default=None) for pair in pairs))

    def exceeded_by(self, usage: TokenUsage, seconds: float) -> str | None:
        """Describe the limit that has been reached, if any."""
        if self.tokens is not None and usage.total_tokens >= self.tokens:
            return f"{usage.total_tokens:,} of {self.tokens:,} tokens"
        if self.cost is not None and (usage.cost or 0) >= self.cost:
            return f"${usage.cost:g} of ${self.cost:g}"
        if self.seconds is not None and seconds >= self.seconds:
            return f"{seconds:.1f} of {self.seconds:g} seconds"
        return None

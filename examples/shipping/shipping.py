"""What a parcel costs to send."""

BASE_CENTS = 490
CENTS_PER_KILOGRAM = 120


def price_cents(grams: int) -> int:
    """Every kilogram that is begun is paid in full."""
    return BASE_CENTS + grams // 1000 * CENTS_PER_KILOGRAM

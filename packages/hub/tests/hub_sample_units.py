"""A second module of the user's own."""

KM_PER_MILE = 1.852


def to_knots(kmh):
    return kmh / KM_PER_MILE

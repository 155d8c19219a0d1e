"""One of these fails on purpose: `examples/failing_test.py` has an agent find out why."""

from shipping import price_cents


def test_whole_kilograms():
    assert price_cents(2000) == 730


def test_a_kilogram_that_is_begun():
    assert price_cents(2001) == 850

"""Ferrule as a company ships it."""

from pathlib import Path

POLICY = Path(__file__).with_name("policy.yaml")

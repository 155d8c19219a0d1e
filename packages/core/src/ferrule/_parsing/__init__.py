"""Reads the action in a model's reply: a block of code, or tool calls."""

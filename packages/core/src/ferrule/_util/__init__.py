"""Helpers that every layer uses. `ferrule.utils` exports those that plugins may use too."""

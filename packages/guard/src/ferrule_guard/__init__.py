"""A guard against prompt injection: untrusted text can be read, but cannot act without approval."""

from ferrule_guard._plugin import InjectionGuard

__all__ = ["InjectionGuard"]

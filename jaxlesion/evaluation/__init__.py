"""Decisions, metrics and their intervals."""

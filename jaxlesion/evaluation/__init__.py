"""Decisions, measures and their intervals."""

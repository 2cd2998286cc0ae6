"""Timed cases and their peers."""

"""Readers of weight files, and the names that our variables have in them."""

"""Decoded images, stored once through tensorflow-datasets."""

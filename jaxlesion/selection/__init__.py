"""Feature fusion and whale selection (Khan et al., 2021), on arrays and functions.

Axes: `N` rows, `D` features, `K` classes, `P` subsets or whales, `R` searches, `T` iterations.
"""

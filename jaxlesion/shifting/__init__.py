"""Regularly spaced shifting (Thurnhofer-Hemsi et al., 2021), on arrays and functions."""

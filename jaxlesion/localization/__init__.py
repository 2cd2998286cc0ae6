"""Finds the lesion and crops to it (Khan et al., 2021, section 3.2)."""

"""The experiments of the two papers, beside the methods themselves."""

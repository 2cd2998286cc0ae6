"""A compiler that computes what shifted views of one image have in common once."""

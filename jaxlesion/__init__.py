"""Dermoscopy image classification in JAX. For research, not diagnosis."""

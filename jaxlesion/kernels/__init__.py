"""Convolution and pooling, each in its fastest form for the platform."""

"""The same work in other libraries, each at its best settings."""

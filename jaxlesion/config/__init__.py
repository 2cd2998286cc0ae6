"""Settings: a `ConfigDict` that users edit, checked once into typed records."""

"""One file for each architecture, and the import of published weights."""

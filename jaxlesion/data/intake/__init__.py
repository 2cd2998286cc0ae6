"""From a folder of tables and images to labelled, grouped rows."""

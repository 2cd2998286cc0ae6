"""The images, weights and tables that the cases run on."""

"""One calibrated probability vector for each image, and all that derives from it."""

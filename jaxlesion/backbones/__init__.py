"""Networks from images to features: the contract, one file for each family, and their weights."""

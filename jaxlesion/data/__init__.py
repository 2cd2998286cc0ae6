"""From a folder of images and tables to labelled, grouped, decoded and split rows."""

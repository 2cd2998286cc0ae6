"""The public data sets and weight files, fetched resumably and checked."""

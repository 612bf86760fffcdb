"""The `Dataset` type, the built-in datasets, splitting and sampling."""

"""The sections of the pages, with one package for each page."""

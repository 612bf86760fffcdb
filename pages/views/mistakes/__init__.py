"""The sections of the Mistakes page."""

"""Widgets, charts and markup that several pages use."""

"""Handwriting recognition: strokes or an image -> components -> digits -> neighbours."""

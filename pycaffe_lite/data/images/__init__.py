"""Decoding and resizing pictures and label images."""

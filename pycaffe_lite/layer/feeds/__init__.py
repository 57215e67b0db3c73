"""The layers that read or write data."""

"""The classes that layers derive from."""

"""SSD's changes to a picture: 8-bit, height x width x channels, BGR or grey."""

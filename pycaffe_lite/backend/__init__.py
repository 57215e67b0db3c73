"""Arrays and operations on them, for each device. Nothing here knows what a layer is."""

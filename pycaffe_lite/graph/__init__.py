"""From a net's message to layers wired to blobs."""

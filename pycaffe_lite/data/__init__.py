"""Getting samples in: pictures, databases, list files, transforms and prefetching."""

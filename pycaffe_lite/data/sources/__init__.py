"""What each data layer reads its batches from."""

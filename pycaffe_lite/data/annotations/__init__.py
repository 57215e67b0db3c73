"""What detection data sets say of their pictures."""

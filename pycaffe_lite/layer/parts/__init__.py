"""What several layers are built from, such as poolers and samplers."""

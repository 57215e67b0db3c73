"""What layers and backends say to each other: tensors, formulas, operations, forms and steps."""

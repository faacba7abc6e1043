"""What the report says: statistics and examples turned into a document, a file per section."""

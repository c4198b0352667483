"""Other tools' files to our sections, and our models to files."""

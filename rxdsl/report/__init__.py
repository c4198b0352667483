"""Report blocks to terminal text, HTML, figures and tables."""

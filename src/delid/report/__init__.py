"""Terminal text, Markdown, HTML and JSON from the same result values."""

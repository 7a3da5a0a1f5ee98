"""One document model, rendered to the terminal, HTML and Markdown."""

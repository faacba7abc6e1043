"""One document model (`reports.document`), rendered as HTML, Markdown, JSON or terminal text."""

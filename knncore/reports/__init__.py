"""Export results as text listings, CSV tables, code snippets and HTML reports."""

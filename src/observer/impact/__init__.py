"""Whether lessons help: outcomes and the report."""

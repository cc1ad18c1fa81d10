"""What we know of each coding agent: its folders, tools, hook events, settings and instruction files."""

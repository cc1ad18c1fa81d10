"""A lesson as text: drafts, marked blocks, skills and the hook's snapshot."""

"""Types and small libraries that every layer shares. What the hook imports from here must load quickly."""

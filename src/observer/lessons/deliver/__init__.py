"""When agents get a lesson, by the hook's own selection."""

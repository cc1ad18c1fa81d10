"""One reader a format, and the tailer that feeds them."""

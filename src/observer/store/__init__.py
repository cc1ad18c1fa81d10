"""SQLite: the migrations and all SQL."""

"""Programs that use acoll."""

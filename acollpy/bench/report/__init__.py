"""Turn results files into a page or a picture."""

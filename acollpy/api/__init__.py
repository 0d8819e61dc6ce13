"""Public functions that span the layers below, and the calls that the extension makes up to Python."""

"""Loading the extension, setting up nodes and contexts, settings and the selection of algorithms."""

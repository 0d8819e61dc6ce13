"""A classifier, trained three ways by workers that may be slow, stall or die."""

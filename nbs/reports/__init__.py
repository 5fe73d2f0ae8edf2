"""The report notebooks, installed as `hybnb.templates`."""

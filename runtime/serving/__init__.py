"""The HTTP server of `tightbox serve`. `app.py` puts it together."""

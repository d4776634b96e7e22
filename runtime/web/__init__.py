"""What `tightbox serve` and `tightbox review` share: who may call a web app, and how it is run."""

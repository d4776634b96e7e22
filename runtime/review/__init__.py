"""`tightbox review`: a person's decisions about the boxes that `refine-dataset` wrote. Only `app` needs FastAPI."""

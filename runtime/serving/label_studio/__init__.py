"""The server as a model backend of Label Studio."""

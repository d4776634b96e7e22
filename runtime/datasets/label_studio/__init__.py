"""Label Studio JSON: the export of a project's tasks, whose boxes are percentages of their image."""

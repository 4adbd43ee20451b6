"""The JSON API: a module of routes for each subject."""

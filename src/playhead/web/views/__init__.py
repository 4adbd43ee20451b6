"""Records, lists and findings in the form that the pages show."""

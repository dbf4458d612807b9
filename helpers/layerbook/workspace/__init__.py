"""The workspace: a learner's directory, with their copies of the lessons and a progress record."""

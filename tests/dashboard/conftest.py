from tests.learner import home  # noqa: F401

"""Data classes and helpers for the lessons' printable worksheets and quizzes."""

"""The widgets and display logic of explorers, exercises and questions."""

"""Runs students' code in other processes, within limits of time and memory."""

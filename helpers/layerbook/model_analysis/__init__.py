"""Measures torch models (parameters, multiply-adds, recurrent states) without changing them."""

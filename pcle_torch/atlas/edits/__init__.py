"""Changing which cases a stored atlas holds. Each edit is made whole or not at all."""

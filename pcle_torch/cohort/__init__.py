"""From tables to cases, and to the ratings among them."""

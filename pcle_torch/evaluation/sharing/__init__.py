"""Results that can be passed on."""

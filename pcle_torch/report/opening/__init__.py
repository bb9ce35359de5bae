"""What a reader of an evaluation meets first: its result, its errors, and the terminal's lines."""

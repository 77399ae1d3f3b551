"""The book's studies, and the commands that check and ship their results."""

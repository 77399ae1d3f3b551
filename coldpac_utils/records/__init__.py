"""A certificate's numbers: their arithmetic, their wording and their file. No torch is needed."""

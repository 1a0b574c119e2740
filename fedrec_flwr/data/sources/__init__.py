"""The named data sets: MovieLens and the generated demo."""

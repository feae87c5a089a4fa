"""Result types, input checks, standardisation and array handling shared by every method."""

"""What the cores stand on: pytrees, programs, blocks of rows, samples and results. Nothing here reads input."""

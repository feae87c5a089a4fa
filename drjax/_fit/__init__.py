"""`fit`: from two tables to a corrected model, its expected error, and the reasons."""

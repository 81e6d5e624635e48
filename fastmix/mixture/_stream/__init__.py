"""`partial_fit`: a bounded summary of all the rows, and the mixture that is fitted to it."""

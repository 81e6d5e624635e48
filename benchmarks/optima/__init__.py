"""How good the default fit is: its optimum on real tables, and its labels on known classes."""

"""Symb-xMIL: which logical rule over concepts a model follows."""

"""METEOR without Java: version 1.5 (Denkowski and Lavie 2014) and the original (Banerjee and Lavie 2005)."""

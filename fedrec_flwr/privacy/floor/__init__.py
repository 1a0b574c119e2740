"""The floored sum: a sum over sparse keys that opens only the keys which enough users have."""

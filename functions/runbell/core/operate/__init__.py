"""What operators do and read through the API."""

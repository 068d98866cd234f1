"""`runbell runner`: takes a pool's runs over HTTP, and makes their attempts on this machine."""

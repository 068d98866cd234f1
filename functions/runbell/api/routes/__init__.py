"""Each module here has a `router`. `app.Api` includes them."""

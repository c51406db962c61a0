"""Finding the closed sets in a site's replies."""

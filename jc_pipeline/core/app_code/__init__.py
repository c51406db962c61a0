"""Running the app's own code, Python or JavaScript, in a process apart."""

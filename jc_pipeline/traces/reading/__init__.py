"""From files to JSON-like records, in bounded memory."""

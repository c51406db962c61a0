"""The study folder: settings, tables and durable writes."""

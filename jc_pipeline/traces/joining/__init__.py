"""From records to traces: copies merged, wrappers counted once, costs and gaps worked out."""

"""The one engine that turns stored answers into verdicts."""

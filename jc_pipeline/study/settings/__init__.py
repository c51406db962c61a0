"""What study.yaml may say."""

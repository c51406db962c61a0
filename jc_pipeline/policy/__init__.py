"""From recommendations to an exported, verified policy."""

"""Lists of options that a prompt spells out."""

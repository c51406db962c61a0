"""What every part shares: questions, chat calls and their dialects, templates, options and errors."""

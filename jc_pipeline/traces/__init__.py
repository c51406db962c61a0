"""Reading exports into steps: containers and, apart from them, message dialects."""

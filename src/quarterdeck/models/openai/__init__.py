"""OpenAI's two wire formats, which compatible servers speak too."""

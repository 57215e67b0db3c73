"""The NVIDIA backend. Nothing here is imported until a GPU is asked for."""

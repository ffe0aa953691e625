"""The support desk and the README's team on a real model."""

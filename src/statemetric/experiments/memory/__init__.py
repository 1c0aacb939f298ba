"""Encoders with memory on partially observed tasks."""

"""Trained models, for inference only: encoded features go in, and predictions, scores and recommendations come out."""

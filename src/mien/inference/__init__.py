"""The saved model and its predictions. Nothing here needs PyTorch."""

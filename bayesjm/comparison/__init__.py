"""Models compared: leave-one-out, accuracy, sensitivity and likelihood-ratio tests."""

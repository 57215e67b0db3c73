"""Text recognition: CTC, and the LSTM that goes with it."""

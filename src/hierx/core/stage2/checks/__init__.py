"""Whether a fit is precise enough and its pools are sound, and what to do if they are not."""

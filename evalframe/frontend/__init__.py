"""Frames from audio: cepstra, voice activity detection and channel compensation."""

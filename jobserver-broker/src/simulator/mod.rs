//! Drives the real scheduler over recorded curves.

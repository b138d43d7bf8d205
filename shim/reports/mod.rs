//! Everything that reads the event log.

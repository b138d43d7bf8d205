//! Device code: compressing it, and reading it back.

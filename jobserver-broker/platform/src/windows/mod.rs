//! The interface on windows.

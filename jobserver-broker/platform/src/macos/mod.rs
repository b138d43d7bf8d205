//! The interface on macos.

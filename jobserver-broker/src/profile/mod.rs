//! History in a form that travels between machines.
